"""`run --resume`: which run it continues, and whether that is safe."""

from longpole.cache.tracked_files import outdated
from longpole.core.errors import UsageError, some_names
from longpole.model.program import Request
from longpole.project.choices import Choices
from longpole.project.planner import verdicts
from longpole.project.project import Project
from longpole.secrets.values import MASK


def resumed_request(project: Project, given: Request, choices: Choices, *, keep: bool) -> Request | None:
    """That of the latest unfinished run, or of the one with the given targets. None if there is none."""
    if choices.force:
        raise UsageError("--resume reuses finished work and --force redoes it; choose one")
    if not (runs := project.store.journal.unfinished()):
        return None
    is_chosen = given.targets or given.everything
    run = next((run for run in runs if is_chosen and run.request.has_targets_of(given)), runs[0])
    request = _with_secrets(run.request, given)
    _check_agreement(given, request)
    if keep:
        return request
    program = project.program_to_study(request)
    answers = verdicts(program, project.store, choices._replace(rerun=()), request)
    found = outdated(program, project.store, run, answers)
    if found and not any(program.graph.id_of(name).is_among(choices.rerun) for name in found.tasks):
        raise UsageError(
            f"{some_names(found.files, 10)} changed after {some_names(found.tasks, 10)} finished,"
            " and what remains depends on that work.\n"
            f"Add `{' '.join(f'--rerun {task}' for task in found.tasks[:10])}` to do it again,"
            " or `--keep` to go on with it as it is"
        )
    return request


def _with_secrets(recorded: Request, given: Request) -> Request:
    """What held a secret was not recorded, so it has to be given again."""
    masked = [name for name, value in recorded.params.items() if MASK in value]
    missing = [f"{name}=…" for name in masked if name not in given.params]
    has_masked_args = any(MASK in word for word in recorded.args)
    if has_masked_args and not given.args:
        missing += ["--", *(word.replace(MASK, "…") for word in recorded.args)]
    if missing:
        raise UsageError(
            f"secrets are not recorded, so give them again: longpole run --resume {' '.join(missing)}"
        )
    params = {**recorded.params, **{name: given.params[name] for name in masked}}
    return recorded._replace(params=params, args=given.args if has_masked_args else recorded.args)


def _check_agreement(given: Request, recorded: Request) -> None:
    same_params = given.params.items() <= recorded.params.items()
    same_targets = not given.targets or set(given.targets) == set(recorded.targets)
    same_args = not given.args or list(given.args) == list(recorded.args)
    if not (same_params and same_targets and same_args and given.everything <= recorded.everything):
        words = [
            *recorded.targets,
            *(f"{name}=…" for name in recorded.params),
            *["--all"] * recorded.everything,
        ]
        asked = " ".join(["longpole run", *words])
        raise UsageError(f"--resume continues `{asked}` with its own targets and params; leave these out")
