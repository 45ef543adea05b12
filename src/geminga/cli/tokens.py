"""`geminga tokens`: the commands of `pulsar tokens`, with keys and tokens that either can use."""

import os
import sys
import time
from argparse import ArgumentTypeError
from base64 import b64encode, urlsafe_b64decode
from pathlib import Path

from geminga.cli.admin_commands import (
    Argument,
    Group,
    argument,
    print_json,
    print_lines,
    seconds,
    switch,
)
from geminga.cli.parser import Parser
from geminga.errors import InvalidError
from geminga.security import tokens
from geminga.security.credentials import checked_token
from geminga.security.files import Source, read_file, write_private
from geminga.wire.names import check_free_name

group = Group()


def app(args: list[str], prog_name: str) -> None:
    verb, args, _ = Parser(prog_name).choose("command", group.summaries, args)
    command = group.commands[verb]
    parser = Parser(f"{prog_name} {verb}", command.summary)
    command.add_arguments(parser)
    command.run(**vars(parser.parse_args(args)))


def _source(text: str) -> Source:
    try:
        return Source.parse(text)
    except ValueError as error:  # argparse would repeat the text, which may be the key.
        raise ArgumentTypeError(f"it must be {error}") from None


def _algorithm(choices: list[str], default: str | None) -> Argument:
    summary = f"default {default or 'the first that fits the key'}"
    flags = "-a --signature-algorithm"
    return argument(flags, summary, str.upper, choices=choices, default=default, dest="algorithm")


_PAIRED = [*tokens.RSA_BITS, *tokens.CURVES]
ANY_ALGORITHM = _algorithm([*tokens.SECRET_BYTES, *_PAIRED], None)
SECRET_KEY = argument(
    "-sk --secret-key", "file:///PATH or data:;base64,KEY", _source, metavar="KEY"
)
TOKEN = (
    argument("token", "by default, $TOKEN", nargs="?"),
    switch("-i --stdin", "read the token from standard input"),
    argument("-f --token-file", "read the token from a file", Path, metavar="FILE"),
)


@group.command(
    "create-secret-key",
    "Make a secret key, which both signs and checks tokens.",
    _algorithm(list(tokens.SECRET_BYTES), "HS256"),
    argument("-o --output", "by default, standard output", Path, metavar="FILE"),
    switch("-b --base64", "write it in base64, for use as data:;base64,KEY"),
)
def create_secret_key(algorithm: str, output: Path | None, base64: bool) -> None:
    key = tokens.new_secret(algorithm)
    key = b64encode(key) if base64 else key
    if output:
        write_private(output, key)
    else:
        sys.stdout.buffer.write(key)


@group.command(
    "create-key-pair",
    "Make a private key, which signs tokens, and a public one, which checks them.",
    _algorithm(_PAIRED, "RS256"),
    argument("--output-private-key", "where to write it", Path, metavar="FILE", required=True),
    argument("--output-public-key", "where to write it", Path, metavar="FILE", required=True),
)
def create_key_pair(algorithm: str, output_private_key: Path, output_public_key: Path) -> None:
    if output_private_key.resolve() == output_public_key.resolve():
        raise InvalidError("the two keys need two files")
    private, public = tokens.new_pair(algorithm)
    write_private(output_private_key, private)
    output_public_key.write_bytes(public)


@group.command(
    "create",
    "Make a token for a role.",
    ANY_ALGORITHM,
    argument("-s --subject", "the role", lambda text: check_free_name("role", text), required=True),
    argument("-e --expiry-time", "such as 1h, 3d or 10y; default never", seconds, metavar="TIME"),
    SECRET_KEY,
    argument("-pk --private-key", "file:///PATH or data:;base64,KEY", _source, metavar="KEY"),
    argument("-hs --headers", "for the token's header", action="append", metavar="NAME=VALUE"),
)
def create(
    algorithm: str | None,
    subject: str,
    expiry_time: int | None,
    secret_key: Source | None,
    private_key: Source | None,
    headers: list[str] | None,
) -> None:
    if secret_key and not private_key:
        key = tokens.secret_key(secret_key)
    elif private_key and not secret_key:
        key = tokens.private_key(private_key)
    else:
        raise InvalidError("give one of --secret-key and --private-key")
    claims: dict[str, object] = {"sub": subject}
    if expiry_time is not None:
        if expiry_time <= 0:
            raise InvalidError("--expiry-time must be above zero")
        claims["exp"] = int(time.time()) + expiry_time
    named = {name: value for name, _, value in (it.partition("=") for it in headers or ())}
    if "alg" in named or not all(named.values()):
        raise InvalidError("write each of --headers as NAME=VALUE, and choose alg with -a")
    print(tokens.sign(claims, key, algorithm, named))


@group.command("show", "Print a token's header and claims, without checking it.", *TOKEN)
def show(token: str | None, stdin: bool, token_file: Path | None) -> None:
    try:
        header, claims, _ = _token(token, stdin, token_file).split(".")
        lines = [urlsafe_b64decode(f"{part}===").decode() for part in (header, claims)]
    except ValueError:
        raise InvalidError("that is not a JSON web token") from None
    print_lines([lines[0], "---", lines[1]])


@group.command(
    "validate",
    "Check a token's signature and times, and print its claims.",
    ANY_ALGORITHM,
    *TOKEN,
    SECRET_KEY,
    argument("-pk --public-key", "file:///PATH or data:;base64,KEY", _source, metavar="KEY"),
)
def validate(
    algorithm: str | None,
    token: str | None,
    stdin: bool,
    token_file: Path | None,
    secret_key: Source | None,
    public_key: Source | None,
) -> None:
    if secret_key and not public_key:
        key = tokens.secret_key(secret_key)
    elif public_key and not secret_key:
        key = tokens.public_key(public_key)
    else:
        raise InvalidError("give one of --secret-key and --public-key")
    if algorithm not in (None, *key):
        raise InvalidError(f"this key is not one for {algorithm}")
    print_json(tokens.verified_claims(_token(token, stdin, token_file), key, time.time()))


def _token(token: str | None, stdin: bool, token_file: Path | None) -> str:
    if token_file and not token:
        token = read_file(token_file).decode("utf-8-sig", "replace")
    if not (token := token or (sys.stdin.readline() if stdin else os.environ.get("TOKEN"))):
        raise InvalidError("give a token: as an argument, by --stdin or --token-file, or in $TOKEN")
    return checked_token(token)
