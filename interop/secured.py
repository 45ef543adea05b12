"""Every client over TLS, known by a token or a certificate, on two brokers that speak only TLS."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import trustme
from cryptography.hazmat.primitives import serialization

from geminga.cli.http import AdminClient
from geminga.demo.sandbox import Sandbox
from geminga.demo.waiting import check, wait_until
from geminga.demo.witness import account, numbered
from geminga.node.addresses import LOOPBACK
from geminga.security import tokens
from geminga.security.files import Source
from interop.driver import Driver, refusal_of, until_received

TOPIC = "public/default/secured"
TOKEN_LIFE_S = 8
RENEWAL_GRACE_S = 5  # How long a broker waits for a new token.


class Site:
    """`writer` may produce, `reader` may consume, and `root` may do anything."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._folder = sandbox.folder
        self._authority = trustme.CA(key_type=trustme.KeyType.RSA)
        self.ca = self._written("ca.pem", self._authority.cert_pem.bytes())
        self._secret = self._written("secret.key", tokens.new_secret("HS256"))
        cert, key = self.certificate("node").values()
        flags = [
            *("--tls-cert", cert, "--tls-key", key, "--tls-ca", self.ca, "--superusers", "root"),
            *("--auth-providers", "token,tls", "--token-secret-key", self._secret),
        ]
        self.cluster = sandbox.up("a", *flags, bookies=1, brokers=2)["a"]
        self.url = f"pulsar+ssl://{self.cluster.brokers[0].id}"
        self._admin = AdminClient(self.cluster.http_url, self.token("root"), self.ca)
        self.admin("PUT", f"persistent/{TOPIC}/partitions", 4)
        for role, action in ("writer", "produce"), ("reader", "consume"):
            self.admin("POST", f"namespaces/public/default/permissions/{role}", [action])

    def admin(self, method: str, path: str, body: object = None) -> Any:
        return self._admin.request(method, f"/admin/v2/{path}", body).json()

    def token(self, role: str, secret: bytes = b"", **claims: object) -> Path:
        key = tokens.secret_key(Source(data=secret) if secret else Source(self._secret))
        text = tokens.sign({"sub": role, **claims}, key, None, {})
        return self._written(f"{role}.token", text.encode())

    def certificate(self, role: str) -> dict[str, Path]:
        """With an RSA key in PKCS #8, the one kind that every Java client reads."""
        hosts = (LOOPBACK, "localhost")  # Java checks the name that an address resolves to.
        made = self._authority.issue_cert(*hosts, common_name=role, key_type=trustme.KeyType.RSA)
        key = serialization.load_pem_private_key(made.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        return {
            "cert": self._written(f"{role}.pem", made.cert_chain_pems[0].bytes()),
            "key": self._written(f"{role}.key", key),
        }

    def _written(self, name: str, data: bytes) -> Path:
        (path := self._folder / name).write_bytes(data)
        return path


def tls_and_tokens(sandbox: Sandbox, driver: Driver) -> None:
    """TLS, tokens, client certificates and grants"""
    site = Site(sandbox)
    driver.log_in(site.ca, **site.certificate("reader"))
    consumer = driver.consumer(site.url, TOPIC, "s")
    _refused(refusal_of(partial(driver.producer, site.url, TOPIC)), "a reader's producer")

    driver.log_in(site.ca, token=site.token("writer"))
    sent = driver.publish(site.url, TOPIC, numbered("direct", 40), key=str)
    sent += driver.publish(site.cluster.http_url, TOPIC, numbered("by-https", 40), key=str)
    until_received([consumer], sent, "the consumer with a certificate")
    account(sorted(consumer.received()), sorted(sent), TOPIC)
    _refused(refusal_of(partial(driver.consumer, site.url, TOPIC, "w")), "a writer's consumer")

    if driver.full:
        ask = partial(driver.order, "get_clusters", "public/default", url=site.cluster.http_url)
        check("403" in refusal_of(ask), "a writer was shown a namespace's policies")
        driver.log_in(site.ca, token=site.token("root"))
        check(ask() == ["a"], "the admin library got a wrong answer")


def token_life(sandbox: Sandbox, driver: Driver) -> None:
    """a token is renewed on an open connection, and a missing or foreign one is refused"""
    site = Site(sandbox)

    def connections() -> set[str]:
        stats = site.admin("GET", f"persistent/{TOPIC}/partitioned-stats")
        return {publisher["address"] for publisher in stats["publishers"]}

    expires_s = int(time.time()) + TOKEN_LIFE_S
    driver.log_in(site.ca, token=site.token("writer", exp=expires_s))
    producer = driver.producer(site.url, TOPIC)
    before = connections()
    site.token("writer")
    wait_until(lambda: time.time() > expires_s + RENEWAL_GRACE_S + 1, "the first token to expire")
    producer.send(numbered("renewed", 10))
    producer.flush()
    check(before and connections() == before, "the producer lost its connections")

    for who, token in (("nobody", None), ("a stranger", site.token("writer", bytes(32)))):
        driver.log_in(site.ca, token=token)
        check(refusal_of(partial(driver.producer, site.url, TOPIC)), f"{who} was let in")
    check(connections() == before, "a client that was refused has a producer")


def _refused(refusal: str, what: str) -> None:
    check("authoriz" in refusal.lower() or "may not" in refusal, f"{what} got: {refusal or 'in'}")
