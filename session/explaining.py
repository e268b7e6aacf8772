"""One run of `explain`: flags to cases, cases to records, records to findings."""

from contextlib import closing
from dataclasses import replace
from functools import partial

from ..ops.catalog import OPERATIONS
from ..ops.errors import MachineError, Refusal
from ..ops.explain.analysis import Changes
from ..ops.hardware.targets import DEFAULT_TARGET, Card, known_cards
from ..ops.protocol import Case
from ..profiles.build.builder import Builder, LocalCompilers
from ..profiles.build.cache import Cache
from ..profiles.flags.arguments import Arguments
from ..profiles.sweep.placement import locate
from ..profiles.sweep.point import NothingValid, Point
from ..reports.explain.facts import Facts
from ..reports.explain.findings import findings
from ..reports.explain.outline import Explanation
from ..reports.explain.why import Why
from ..reports.rows import flag_words, with_nearest_command
from .points import Notice, Space
from .suggest import why

MAX_POINTS = 16


class BuildFailed(Exception):
    """A kernel that the rules accept did not compile."""


def explain(arguments: Arguments, space: Space, notice: Notice, advises: bool) -> list[Explanation]:
    """Advice takes further builds, so it is worked out only where it is shown."""
    operation, options = arguments.operation, arguments.options
    if space.size > MAX_POINTS:
        raise Refusal(f"these flags span {space.size:,} kernels; explain takes up to {MAX_POINTS}")
    settings = replace(options.settings(notice), mode="enumerate")
    placement = locate(settings, notice)
    space.keep_to_one_family(placement.cards[0])
    try:
        chosen = _choose(space, placement.cards[0], notice)
    except NothingValid as error:
        raise with_nearest_command(f"explain {operation.name}", error, settings.target) from None
    if (card := placement.cards[0]) not in known_cards(DEFAULT_TARGET):
        notice(
            f"The cost model is fitted to the H100 and H200. It knows the SMs, L2 and bandwidth of "
            f"{card.name}, but not its clock or a cap on its tensor cores, so its times are rough."
        )
    store, compilers = (
        Cache(settings.cache_dir, settings.cache_limit),
        LocalCompilers(settings.jobs),
    )
    builder = Builder(store, placement.arch, compilers, settings.compile_timeout, notice)
    with closing(builder):
        for case in chosen:
            builder.submit(case.kernel)
        explanations = []
        for case, point in chosen.items():
            if failure := builder.submit(case.kernel).result().failure:
                raise BuildFailed(f"{case.kernel.name}: {failure}")
            facts = Facts(case, builder.artifact(case.kernel).record, placement.cards[0])
            if not advises:
                explanations.append(Explanation(operation.name, facts, Why(facts, (), None), ()))
                continue
            found = findings(facts, partial(_rebuilt, space, builder, facts, point))
            reason = why(facts, point.flags, partial(space.case_for, facts.card), builder)
            explanations.append(Explanation(operation.name, facts, reason, found))
    return explanations


def _choose(space: Space, card: Card, notice: Notice) -> dict[Case, Point]:
    chosen, refused = {}, []
    for point in space:
        try:
            chosen[space.first_case(point, card)] = point
        except Refusal as refusal:
            refused.append(NothingValid(point, refusal))
    if not chosen:
        raise refused[0]
    for error in refused:
        notice(f"Skipped {flag_words(error.point.flags, error.point.flags.values())}: {error}")
    return chosen


def _rebuilt(
    space: Space, builder: Builder, facts: Facts, point: Point, changes: Changes
) -> Facts | None:
    """What the user would get by adding these flags to the command."""
    name = facts.case.problem.operation
    if 0 in changes.values():
        return None
    try:
        case = space.first_case(point._replace(flags={**point.flags, **changes}), facts.card)
        is_meant = any(flag.name in changes for flag in OPERATIONS[name].problem_flags)
        if case.problem != facts.case.problem and not is_meant:  # Open types follow some flags.
            return None
        return Facts(case, builder.artifact(case.kernel).record, facts.card)
    except (Refusal, MachineError):
        return None
