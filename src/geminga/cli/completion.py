"""`geminga completion`: completes commands and options in a shell.

The candidates are read from each command's own --help, so the two cannot disagree.
"""

import re
from contextlib import redirect_stdout, suppress
from io import StringIO

from geminga.cli.main import COMMANDS, run_command
from geminga.cli.parser import Parser

# With no candidate, each falls back on file names.
SCRIPTS = {
    "bash": """\
_geminga() {
    COMPREPLY=($(geminga completion --words "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _geminga geminga
""",
    "zsh": """\
_geminga() {
    compadd -- $(geminga completion --words "${(@)words[2,CURRENT]}" 2>/dev/null) || _files
}
compdef _geminga geminga
""",
    "fish": """\
function __geminga_words
    set -l before (commandline -opc)
    set -l current (commandline -ct)
    geminga completion --words $before[2..-1] "$current" 2>/dev/null
end
complete -c geminga -a '(__geminga_words)'
""",
}

_LISTING = re.compile(r"^(?:groups|commands):\n((?:  .*\n)+)", re.M)
_CHOICES = re.compile(r"^  \{([\w,-]+)\}", re.M)
_OPTION_LINE = re.compile(r"^  (-\S+(?: \S+)*)", re.M)


def app(args: list[str], prog_name: str) -> None:
    parser = Parser(prog_name, COMMANDS["completion"].summary)
    parser.add_argument("shell", choices=SCRIPTS)
    if args[:1] == ["--words"]:  # As the scripts call it.
        print(*candidates(args[1:] or [""]), sep="\n")
    else:
        print(SCRIPTS[parser.parse_args(args).shell], end="")


def candidates(words: list[str]) -> list[str]:
    """For the last word. Only the names of commands are passed on, so nothing is ever run."""
    *before, begun = words
    path: list[str] = []
    commands, options = [*COMMANDS], ["--help", "--version"]
    for word in before:
        if word in commands:
            path.append(word)
            following, options = _offered(path)
            # After a word that is only a choice of value, the help is the same as before it.
            commands = [] if following == commands else following
    return [word for word in (options if begun[:1] == "-" else commands) if word.startswith(begun)]


def _offered(path: list[str]) -> tuple[list[str], list[str]]:
    with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
        run_command(path[0], [*path[1:], "--help"])
    text = printed.getvalue()
    commands = [it for part in _LISTING.findall(text) for it in re.findall(r"^  (\S+)", part, re.M)]
    commands += [it for part in _CHOICES.findall(text) for it in part.split(",")]
    options = [it for line in _OPTION_LINE.findall(text) for it in re.split(",? ", line)]
    return commands, [it for it in options if it.startswith("-")]
