"""Every setting. Those that the wiring itself reads have names."""

from typing import Any

from geminga.node import setting_values as values
from geminga.node.security_table import SECURITY
from geminga.node.setting import BOOKIES, BROKERS, SERVERS, STORE_USERS, Part, Setting
from geminga.node.tuning_table import TUNING

METADATA = Setting(
    "metadata",
    "URL",
    values.store_url,
    STORE_USERS,
    "the metadata store: sqlite:///FILE or etcd://HOST:PORT,HOST:PORT/PREFIX",
    ("metadataStoreUrl", "metadataServiceUri"),
)
STORE_ACCESS: list[Setting[Any]] = [
    Setting(
        f"metadata-{field.replace('_', '-')}",
        "NAME" if field == "user" else "FILE",
        str if field == "user" else values.path,
        STORE_USERS,
        summary,
        part=Part.STORE,
        field=field,
    )
    for field, summary in {
        "user": "the user to be in etcd",
        "password_file": "holds that user's password",
        "tls_ca": "the authority that signed etcd's certificates, if the system lacks it",
        "tls_cert": "the certificate to show to etcd",
        "tls_key": "that certificate's key",
    }.items()
]
CLUSTER = Setting(
    "cluster",
    "NAME",
    values.name,
    ("standalone", "init", "broker", "bookie", "autorecovery"),
    "the cluster's name; a node refuses the store of any other",
    ("clusterName",),
)
BROKER_URL = Setting(
    "broker-url",
    "URL",
    values.url("pulsar", "pulsar+ssl"),
    ("init",),
    "where other clusters reach this one, such as pulsar://HOST:6650,HOST:6650",
)
HTTP_URL = Setting(
    "url",
    "URL",
    values.url("http", "https"),
    ("init",),
    "the cluster's admin URL, such as http://HOST:8080",
)
DATA_DIR = Setting(
    "data-dir",
    "FOLDER",
    values.path,
    ("standalone", "up"),
    "where everything is stored",
    default="geminga-data",
)
BOOKIE_DIR = Setting(
    "data-dir",
    "FOLDER",
    values.one_folder,
    ("bookie",),
    "where ledgers are stored",
    ("ledgerDirectories", "journalDirectories", "journalDirectory"),
    DATA_DIR.default,
)

CLUSTERS = Setting("clusters", "A,B", values.names, ("up",), "the clusters to run")
BOOKIE_COUNT = Setting(
    "bookies", "N", values.count, ("up",), "bookies in each cluster", default="3"
)
BROKER_COUNT = Setting(
    "brokers", "N", values.count, ("up",), "brokers in each cluster", default="1"
)
BASE_PORT = Setting(
    "base-port", "PORT", values.port, ("up",), "use consecutive ports from this one, two per node"
)

BIND = Setting(
    "bind",
    "HOST",
    values.endpoint,
    SERVERS,
    "the address to listen on",
    ("bindAddress",),
    "127.0.0.1",
)
ADVERTISE = Setting(
    "advertise",
    "HOST",
    values.endpoint,
    SERVERS,
    "the address that clients and other nodes are given, if not the one listened on",
    ("advertisedAddress",),
)
INSECURE = Setting(
    "insecure",
    "true|false",
    values.boolean,
    SERVERS,
    "listen beyond loopback, with no authentication: whoever can connect has full access",
    default="false",
)
BROKER_PORT = Setting(
    "port",
    "PORT",
    values.port,
    ("standalone", "broker"),
    "the port for Pulsar's clients",
    ("brokerServicePort",),
    "6650",
)
BROKER_HTTP_PORT = Setting(
    "http-port",
    "PORT",
    values.port,
    ("standalone", "broker"),
    "the port for the REST API",
    ("webServicePort",),
    "8080",
)
BOOKIE_PORT = Setting(
    "port",
    "PORT",
    values.port,
    ("bookie",),
    "the port for brokers and other bookies",
    ("bookiePort",),
    "3181",
)
BOOKIE_HTTP_PORT = Setting(
    "http-port",
    "PORT",
    values.port,
    ("bookie",),
    "the port for probes and BookKeeper's HTTP API; unless set, any free one if 8000 is taken",
    ("httpServerPort", "prometheusStatsHttpPort"),
    "8000",
)
# Not httpServerPort: beside a bookie and with the same file, that one is the bookie's.
AUTORECOVERY_HTTP_PORT = Setting(
    "http-port",
    "PORT",
    values.port,
    ("autorecovery",),
    "the port for probes and BookKeeper's HTTP API; unless set, any free one if 8001 is taken",
    ("autoRecoveryHttpPort",),
    "8001",
)
LOG_LEVEL = Setting(
    "log-level", "LEVEL", values.log_level, SERVERS, "debug, info, warning or error", default="info"
)
LOG_FORMAT = Setting(
    "log-format", "FORMAT", values.log_format, SERVERS, "text or json", default="text"
)
METRICS_TOPICS = Setting(
    "metrics-topics",
    "N",
    values.whole(0),
    ("standalone", "up", "broker"),
    "topics with series of their own at /metrics; the rest are summed",
    default="1000",
)
DEDUPLICATION = Setting(
    "deduplication",
    "true|false",
    values.boolean,
    BROKERS,
    "deduplication, for namespaces that do not say",
    ("brokerDeduplicationEnabled",),
    default="false",
)
RETENTION_MINUTES, RETENTION_MEGABYTES = (
    Setting(
        f"retention-{flag}",
        placeholder,
        values.whole(-1, (1 << 31) - 1),
        BROKERS,
        f"{summary}, in namespaces that set no retention; -1 is no limit, and 0 is {usual}",
        (key,),
        default="0",
    )
    for flag, placeholder, summary, usual, key in (
        (
            "time",
            "MINUTES",
            "how long consumed messages stay",
            "7 days",
            "defaultRetentionTimeInMinutes",
        ),
        ("size", "MEGABYTES", "how much of them stays", "no limit too", "defaultRetentionSizeInMB"),
    )
)
CUTS = Setting(
    "cuts",
    "FOLDER",
    values.path,
    ("broker",),
    "set by `up`: where `geminga dev cut` names the brokers that this one cannot reach",
)

ENSEMBLE = Setting(
    "ensemble",
    "N",
    values.count,
    ("up", "broker"),
    "the ensemble size of namespaces that set none",
    ("managedLedgerDefaultEnsembleSize",),
)
WRITE_QUORUM = Setting(
    "write-quorum",
    "N",
    values.count,
    ("up", "broker"),
    "copies of each message",
    ("managedLedgerDefaultWriteQuorum",),
)
ACK_QUORUM = Setting(
    "ack-quorum",
    "N",
    values.count,
    ("up", "broker"),
    "copies synced before a receipt",
    ("managedLedgerDefaultAckQuorum",),
)
AUTORECOVERY = Setting(
    "autorecovery",
    "true|false",
    values.boolean,
    ("up", "bookie"),
    "whether bookies take part in repair",
    ("autoRecoveryDaemonEnabled",),
    "true",
)
DIRECT_IO = Setting(
    "direct-io",
    "true|false",
    values.boolean,
    BOOKIES,
    "whether large reads and writes go around the page cache; turn it off for a slow disk",
    default="true",
)

SETTINGS: list[Setting[Any]] = [
    METADATA,
    *STORE_ACCESS,
    CLUSTER,
    BROKER_URL,
    HTTP_URL,
    CLUSTERS,
    BOOKIE_COUNT,
    BROKER_COUNT,
    BASE_PORT,
    DATA_DIR,
    BOOKIE_DIR,
    DIRECT_IO,
    BIND,
    ADVERTISE,
    INSECURE,
    BROKER_PORT,
    BROKER_HTTP_PORT,
    BOOKIE_PORT,
    BOOKIE_HTTP_PORT,
    AUTORECOVERY_HTTP_PORT,
    LOG_LEVEL,
    LOG_FORMAT,
    DEDUPLICATION,
    RETENTION_MINUTES,
    RETENTION_MEGABYTES,
    METRICS_TOPICS,
    CUTS,
    ENSEMBLE,
    WRITE_QUORUM,
    ACK_QUORUM,
    AUTORECOVERY,
    *TUNING,
    *SECURITY,
]


def settings_of(command: str) -> list[Setting[Any]]:
    return [setting for setting in SETTINGS if command in setting.commands]
