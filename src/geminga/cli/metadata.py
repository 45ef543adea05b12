"""`geminga metadata`: copies the metadata store to a file, and back."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from geminga.cli.main import COMMANDS
from geminga.cli.parser import Parser, split_names

BACKUP_SUMMARY = "Write the store, as it is at one instant, to FILE. The cluster may be running."
RESTORE_SUMMARY = "Put FILE into the store. Stop every broker first; leave the bookies running."


def app(args: list[str], prog_name: str) -> None:
    parser = Parser(prog_name, COMMANDS["metadata"].summary)
    _add_store_options(parser)
    commands = parser.add_subparsers(dest="command", required=True)
    backup = commands.add_parser("backup", help=BACKUP_SUMMARY, description=BACKUP_SUMMARY)
    backup.add_argument("-f", "--force", action="store_true", help="replace an existing FILE")
    restore = commands.add_parser("restore", help=RESTORE_SUMMARY, description=RESTORE_SUMMARY)
    restore.add_argument("-f", "--force", action="store_true", help="do not ask first")
    restore.add_argument("--dry-run", action="store_true", help="only say what would happen")
    restore.add_argument(
        "--without",
        action="extend",
        type=split_names,
        default=[],
        metavar="BOOKIE,BOOKIE",
        help="bookies that are gone for good",
    )
    for command in (backup, restore):
        command.add_argument("file", metavar="FILE", type=Path)
        _add_store_options(command)
    given = parser.parse_args(
        args, Namespace(metadata=None, config=None, data_dir=None, tls_ca=None)
    )
    from geminga.cli.metadata_backups import back_up, restore_from  # Slow to import.
    from geminga.cli.metadata_target import Target

    target = Target(given.metadata, given.config, given.data_dir, given.tls_ca)
    if given.command == "backup":
        back_up(target, given.file, given.force)
    else:
        restore_from(target, given.file, given.without, dry_run=given.dry_run, force=given.force)


def _add_store_options(parser: ArgumentParser) -> None:
    options = parser.add_argument_group("store", argument_default=SUPPRESS)
    options.add_argument("--metadata", metavar="URL", help="the metadata store")
    options.add_argument("--config", metavar="FILE", type=Path, help="a node's settings")
    options.add_argument("--data-dir", metavar="FOLDER", type=Path, help="a standalone's folder")
    options.add_argument("--tls-ca", metavar="FILE", type=Path, help="signs bookies' certificates")
