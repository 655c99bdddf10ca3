"""Finds the tasks whose values are passed to secret variables, whether or not those who use them are selected."""

from longpole.frontends.pipeline.catalog import Catalog
from longpole.frontends.pipeline.checks import sources
from longpole.frontends.pipeline.declarations import Declaration
from longpole.frontends.pipeline.variables import mentioned
from longpole.secrets.variables import SecretVariables


def secret_values(catalog: Catalog, secrets: SecretVariables) -> dict[str, set[str]]:
    """For each such task or family, the names of those variables.

    It also learns the secrets in tasks' own `env`, which may come from a param that is about to be recorded.
    """
    tasks = catalog.scope.pipeline.tasks
    users = {key: found for key, task in tasks.items() if (found := _feeding_secrets(task, secrets))}
    uses: dict[str, set[str]] = {}
    for instance in catalog.everything() if users else ():
        if instance.key in users:
            secrets.learn(instance.known_env())
        for kind, text, place in sources(instance.task) if instance.key in users else ():
            if kind == "from" and (secret := users[instance.key].get(str(place[1]))):
                for key in catalog.keys_like(instance.reference(text, *place)):
                    uses.setdefault(key, set()).add(secret)
    return uses


def _feeding_secrets(task: Declaration, secrets: SecretVariables) -> dict[str, str]:
    """Each variable that is secret or is written into one that is, and the name of that one."""
    if not task.env and task.foreach is None:
        return {}
    pending = [
        name for name in (*task.env, *(str(each[2][1]) for each in sources(task))) if secrets.may_hold(name)
    ]
    feeds = {name: name for name in pending}
    for name in pending:
        for used in mentioned(text) if isinstance(text := task.env.get(name), str) else ():
            if used not in feeds:
                feeds[used] = feeds[name]
                pending.append(used)
    return feeds
