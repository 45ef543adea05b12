"""The verbs for grants, which `geminga admin namespaces` and `topics` both have."""

from geminga.cli.admin_commands import (
    JSON,
    Argument,
    Group,
    argument,
    names,
    path_of,
    print_json,
    print_lines,
)
from geminga.cli.http import AdminClient, segment
from geminga.wire.names import NamespaceName, TopicName, check_free_name

Scope = NamespaceName | TopicName

ROLE = argument("-r --role", "the role", lambda text: check_free_name("role", text), required=True)
ACTIONS = names("-a --actions", "produce, consume or both", required=True)


def add_commands(group: Group, scope: Argument) -> None:
    @group.command("permissions", "List the roles that may produce or consume.", scope, JSON)
    def show(client: AdminClient, as_json: bool, **given: Scope) -> None:
        grants = client.get(_path(*given.values()))
        if as_json:
            print_json(grants)
        else:
            print_lines(f"{role}    [{', '.join(actions)}]" for role, actions in grants.items())

    @group.command("grant-permission", "Set what a role may do.", scope, ROLE, ACTIONS)
    def grant(client: AdminClient, role: str, actions: list[str], **given: Scope) -> None:
        client.request("POST", f"{_path(*given.values())}/{segment(role)}", actions)

    @group.command("revoke-permission", "Take a role's grant away.", scope, ROLE)
    def revoke(client: AdminClient, role: str, **given: Scope) -> None:
        client.request("DELETE", f"{_path(*given.values())}/{segment(role)}")


def _path(scope: Scope) -> str:
    collection = scope.domain if isinstance(scope, TopicName) else "namespaces"
    return f"{path_of(collection, scope)}/permissions"
