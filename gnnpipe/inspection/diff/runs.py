"""Compares two arrays, dumps, events or runs."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

from gnnpipe.errors import ConfigError
from gnnpipe.inspection.describe.arrays import array_role
from gnnpipe.inspection.diff import results
from gnnpipe.inspection.diff.dumps import DumpPair, track_differences
from gnnpipe.inspection.diff.results import Parts, Tolerances
from gnnpipe.inspection.target import Target
from gnnpipe.io.run.dump import DumpMeta, is_graph_folder
from gnnpipe.io.run.dump_reading import Dump, map_array
from gnnpipe.io.run.finished import RunFolder, StageInfo

StagePair = tuple[StageInfo, StageInfo]

_NOUNS = {"array": "an array", "dump": "a stage's dump", "event": "an event's dumps", "run": "a run"}
_NOUNS |= {"tracks": "a tracks file", "input": "input events"}


def diff(a: Target, b: Target, within: Tolerances, cut: float | None = None) -> results.Difference:
    """`cut` is the score to watch in two arrays or dumps. Runs have their own cuts."""
    kinds = {a.kind, b.kind}
    report: Parts | results.RunDifference
    if kinds <= {"run", "event"}:
        report = _diff_runs(a, b, within)
    elif kinds == {"tracks"}:
        from gnnpipe.io.tracks.tables import read_tracks

        report = track_differences(read_tracks(a.path), read_tracks(b.path), within)
    elif kinds == {"input"}:
        report = DumpPair(_only_event(a.path), _only_event(b.path), within).differences()
    elif kinds in ({"array"}, {"dump"}):
        report = _diff_dumps(a, b, within, cut)
    else:
        for target in (a, b):
            if not target.path.exists():
                raise ConfigError(f"{target.path}: no such file or folder")
        raise ConfigError(f"{a.path} is {_NOUNS[a.kind]}, but {b.path} is {_NOUNS[b.kind]}; pass two of a kind")
    return results.Difference(a.kind, a.path, b.path, within, report)


def _only_event(path: Path) -> Dump:
    from gnnpipe.io.readers.find import find_inputs

    source, *others = find_inputs(path)
    if others:
        raise ConfigError(f"{path} holds {len(others) + 1} input events; pass one event's file, or a run's output")
    return Dump.of(path, source.read())


def _diff_dumps(a: Target, b: Target, within: Tolerances, cut: float | None) -> Parts:
    pair, only = (
        (DumpPair(Dump.open(a.path), Dump.open(b.path), within), None) if a.kind == "dump" else _files(a, b, within)
    )
    if (parts := pair.differences(only)) == Parts(arrays={}):
        raise ConfigError(f"{a.path} and {b.path} have no array in common")
    cuts = (cut, cut) if cut is not None else (_next_cut(a, pair.a), _next_cut(b, pair.b))
    parts.crossed = pair.crossings(cuts) if parts.scores else None
    if parts.crossed and cut is not None:
        parts.crossed.same = parts.crossed.count <= within.edges * parts.crossed.edges
    return parts


def _files(a: Target, b: Target, within: Tolerances) -> tuple[DumpPair, list[str]]:
    """Files of one name in two dumps are compared by the ids and edges beside them."""
    folders = a.path.parent, b.path.parent
    if a.path.name == b.path.name and all(map(is_graph_folder, folders)):
        return DumpPair(Dump.open(folders[0]), Dump.open(folders[1]), within), [a.path.stem]
    arrays = map_array(a.path), map_array(b.path)
    roles = {array_role(target.path.stem, array) for target, array in zip((a, b), arrays, strict=True)}
    is_vector = all(array.dtype.kind == "f" and array.shape[1:] in ((), (1,)) and array.ndim for array in arrays)
    name = "scores" if is_vector else (len(roles) == 1 and roles.pop()) or "values"
    first, second = (Dump(target.path, DumpMeta(), {name: target.path}) for target in (a, b))
    return DumpPair(first, second, within), [name]


def _next_cut(target: Target, dump: Dump) -> float:
    """Return the cut that follows in the dump's run, or else the score that means even odds."""
    if target.run is not None and dump.meta.stage is not None:
        for position in (dump.meta.stage + 1, dump.meta.stage):
            if (cut := target.run.stage_at(position).cut) is not None:
                return cut
    return 0.0 if dump.meta.score_kind == "logits" else 0.5


def _diff_runs(a: Target, b: Target, within: Tolerances) -> results.RunDifference:
    assert a.run is not None
    assert b.run is not None
    runs = a.run, b.run
    if a.event is None and b.event is None:
        in_a, in_b = set(a.run.events), set(b.run.events)
        pairs, only = [(number, number) for number in sorted(in_a & in_b)], (in_a - in_b, in_b - in_a)
        if not in_a and not in_b:
            raise ConfigError(f"neither {a.path} nor {b.path} has a finished event")
    else:
        first = a.run.find_event(b.event) if a.event is None else a.event
        pairs, only = [(first, b.run.find_event(first) if b.event is None else b.event)], (set(), set())
    stages = list(_paired_stages(*runs))
    events = [_diff_event(runs, numbers, stages, within) for numbers in pairs]
    earliest = min((each.first.stage for each in events if each.first), key=lambda stage: stage.position, default=None)
    same, settings = all(event.same for event in events) and not any(only), list(_changed_settings(*runs, stages))
    return results.RunDifference(same, earliest, settings, sorted(only[0]), sorted(only[1]), events)


def _paired_stages(a: RunFolder, b: RunFolder) -> Iterator[StagePair]:
    """Pair the stages by their types in order, so that a stage added to one run does not shift the rest."""
    by_position = {stage.position: stage for stage in b.stages}
    if any(stage.position != at for run in (a, b) for at, stage in enumerate(run.stages)):
        yield from ((stage, by_position[stage.position]) for stage in a.stages if stage.position in by_position)
        return
    types_a, types_b = ([stage.type for stage in run.stages] for run in (a, b))
    matcher = SequenceMatcher(None, types_a, types_b, autojunk=False)
    for change, start_a, stop_a, start_b, stop_b in matcher.get_opcodes():
        if change == "equal" or stop_a - start_a == stop_b - start_b:
            yield from zip(a.stages[start_a:stop_a], b.stages[start_b:stop_b], strict=True)


def _changed_settings(a: RunFolder, b: RunFolder, pairs: list[StagePair]) -> Iterator[results.SettingChange]:
    for side, run in enumerate((a, b)):
        paired = {pair[side].position for pair in pairs}
        alone = (stage for stage in run.stages if stage.position not in paired)
        yield from (results.SettingChange(stage, {"only_in": "AB"[side]}) for stage in alone)
    for first, second in pairs:
        ours, theirs = ({"type": stage.type, **stage.settings} for stage in (first, second))
        for key in ours if first.type == second.type else ["type"]:
            if key in theirs and ours[key] != theirs[key]:
                yield results.SettingChange(first, {"key": key, "a": ours[key], "b": theirs[key]})


def _diff_event(
    runs: tuple[RunFolder, RunFolder], numbers: tuple[int, int], stages: list[StagePair], within: Tolerances
) -> results.EventDifference:
    sides = list(zip(runs, numbers, strict=True))
    dumps = [run.dumps(number) for run, number in sides]
    sizes = [
        {stage.position: stage.edges for stage in run.records[number].stages} if number in run.records else {}
        for run, number in sides
    ]
    compared, all_same = [], True
    for first, second in stages:
        at_a, at_b = first.position, second.position
        if at_a in dumps[0] and at_b in dumps[1]:
            # Examples of what merely follows from an earlier difference would only bury it.
            shown = within if all_same else replace(within, shown=0)
            parts = DumpPair(dumps[0][at_a], dumps[1][at_b], shown).differences()
        elif at_a in sizes[0] and at_b in sizes[1]:
            a, b = sizes[0][at_a], sizes[1][at_b]
            parts = Parts(edge_counts=results.Sets(abs(a - b) <= within.edges * max(a, b), a, b))
        else:
            continue
        if first.cut is not None and second.cut is not None and at_a - 1 in dumps[0] and at_b - 1 in dumps[1]:
            before = DumpPair(dumps[0][at_a - 1], dumps[1][at_b - 1], within)
            parts.crossed = before.crossings((first.cut, second.cut))
        compared.append(results.StageDifference(first, parts))
        all_same &= parts.same
    ours, theirs = (run.tracks(number) for run, number in sides)
    final = None if ours is None or theirs is None else track_differences(ours, theirs, within)
    if final is None and (ours is not None or theirs is not None) and all(run.records for run in runs):
        final = Parts(arrays={"tracks file": results.Values(False, only_in="B" if ours is None else "A")})
    if not compared and final is None:
        raise ConfigError(f"{runs[0].path} and {runs[1].path} have neither tracks nor a stage in common")
    return results.EventDifference(numbers[0], all_same and (final is None or final.same), compared, final)
