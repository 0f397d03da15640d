"""What `gnnpipe explain` prints. The verdict comes last, where it stays on the screen."""

from collections.abc import Iterator
from itertools import pairwise

from gnnpipe.event import event_name
from gnnpipe.inspection.explain.results import EdgeStory, Hit, Holder, ParticleVerdict, Sighting, Story, TrackVerdict
from gnnpipe.inspection.explain.verdict import holding_text
from gnnpipe.inspection.text import counted, number, stage_label, table

_TRACK_OUTCOMES = {
    "matched": "It matches particle {0.particle}: it has {0.shared} of that particle's {0.hits} hits.",
    "fragment": "It is a fragment of particle {0.particle}, and no match: it has {0.shared} of its {0.hits} hits.",
    "fake": "It is a fake: no particle has enough of its hits.",
    "unlabelled": "Too many of its hits are unlabelled to judge it.",
    None: "There is no truth to judge it by; --truth EVENTS gives some.",
}
_HIT_COLUMNS = {"volume_id": "d", "layer_id": "d", "module_id": "d", "r": ".1f", "phi": ".4f", "z": ".1f"}


def explanation_lines(story: Story) -> Iterator[str]:
    yield from (f"{story.kind.capitalize()} {story.id} of {event_name(story.event)}{_facts(story)}", "")
    header = ("hit", "volume", "layer", "module", "r, mm", "φ", "z, mm", "track", "particle")
    yield from table(header, (_hit_row(hit, story) for hit in story.hits), left=())
    for at, positions in enumerate(story.passes):
        yield from _pass(story, at, positions)
    if (hidden := (story.edges_in_all or 0) - len(story.edges)) > 0:
        yield f"  Not shown: {counted(hidden, 'edge')} that did no better."
    if changes := story.track_changes:
        yield from ("", *(f"After {stage_label(each.stage)}: {_holding(story, each.tracks)}." for each in changes))
        if {each.track for each in changes[-1].tracks} != {each.track for each in story.tracks}:
            yield "Later stages numbered the tracks anew; the table of hits has the final numbers."
    yield from ("", *story.notes)
    if isinstance(story.verdict, ParticleVerdict):
        yield from _particle_verdict(story, story.verdict)
    else:
        yield from _track_verdict(story.verdict) if story.verdict else _hit_verdict(story)


def _facts(story: Story) -> str:
    if isinstance(story.verdict, ParticleVerdict) and (facts := story.verdict.particle):
        # A truth without vertices has NaN, or the origin.
        origin = f", from r = {facts['radius']:.3g} mm, z = {facts['vertex_z']:.4g} mm"
        origin = origin if facts["radius"] > 0 or abs(facts["vertex_z"]) > 0 else ""
        motion = f"pT {facts['pt']:.3g} GeV, η {facts['eta']:.2f}{origin}; " if facts["pt"] >= 0 else ""
        has_layers = any("layer_id" in (hit.columns or ()) for hit in story.hits)
        layers = f" on {counted(int(facts['layers']), 'layer')}" if has_layers else ""
        target = "" if facts["is_target"] else " (not a target of gnnpipe evaluate)"
        return f": {motion}{counted(len(story.hits), 'hit')}{layers}{target}"
    if isinstance(story.verdict, TrackVerdict) and (fit := story.verdict.parameters):
        chi2 = f"chi2 {fit['chi2']:.3g} for {fit['ndf']} degrees of freedom"
        parts = [f"pT {fit['pt']:.3g} GeV", f"η {fit['eta']:.2f}", chi2, f"quality {fit['quality']:.3f}"]
        return ": " + ", ".join(part for part in parts if "nan" not in part)
    return ""


def _owner(particle: object) -> str:
    return "unlabelled" if particle is None else str(particle)


def _hit_row(hit: Hit, story: Story) -> list[object]:
    columns = hit.columns or {}
    cells = (format(columns[name], style) if name in columns else "" for name, style in _HIT_COLUMNS.items())
    owner = _owner(hit.particle) if story.has_truth and story.kind != "particle" else ""
    if hit.other_particles:
        owner = ", ".join(map(str, [hit.particle, *hit.other_particles]))
    return [hit.hit_id, *cells, ", ".join(map(str, [hit.track or "-", *(hit.other_tracks or ())])), owner]


def _pass(story: Story, at: int, positions: list[int]) -> Iterator[str]:
    if not (fates := [(edge, fate) for edge in story.edges for fate in edge.fates if fate.pass_ == at]):
        return
    stages = [seen for seen in fates[0][0].stages if seen.stage.position in positions]
    title = "True edges" if story.kind == "particle" else "Edges"
    yield from ("", f"{title} from {stage_label(stages[0].stage)} to {stage_label(stages[-1].stage)}")
    if all(fate.why.cause == "taken" for _, fate in fates):
        yield "  All have a hit that is on a track already."
        return
    scored = {position for edge, _ in fates for position in _scored_at(edge)}.intersection(positions)
    header = ["edge", "truth", *(_score_heading(seen) for seen in stages if seen.stage.position in scored), "fate"]
    rows = []
    for edge, fate in fates:
        truth = "" if story.kind == "particle" else {True: "true", False: "false", None: ""}[edge.true]
        where = f"LOST{f' at {fate.stage.position}' if fate.stage.position >= 0 else ''}: " if fate.lost else ""
        scores = (number(seen.score) for seen in edge.stages if seen.stage.position in scored)
        rows.append(["{} -> {}".format(*edge.hits), truth, *scores, where + fate.why.reason])
    yield from table(header, rows, left=(0, 1, len(header) - 1))


def _scored_at(edge: EdgeStory) -> Iterator[int]:
    """Yield the positions of the stages that gave this edge a new score."""
    for before, seen in pairwise([None, *edge.stages]):
        if (
            seen
            and seen.score is not None
            and (not before or seen.score != before.score or seen.stage.role.kind == "score")
        ):
            yield seen.stage.position


def _score_heading(seen: Sighting) -> str:
    name = seen.stage.name or ("logit" if seen.score_kind == "logits" else seen.stage.type)
    return "input" if seen.stage.position < 0 else f"{seen.stage.position} {name}"


def _holding(story: Story, tracks: list[Holder]) -> str:
    if story.kind != "hit":
        return holding_text(tracks, len(story.hits))
    return "it is on " + (" and ".join(f"track {t.track}, of {counted(t.hits, 'hit')}" for t in tracks) or "no track")


def _particle_verdict(story: Story, verdict: ParticleVerdict) -> Iterator[str]:
    loss = verdict.lost_at
    for setback in verdict.setbacks:
        stage, last = setback.stage, loss.stage if loss else None
        if stage and setback.why.cause != "taken" and not (last and stage.position >= last.position):
            yield f"Out of reach at {stage_label(stage)}: {setback.why.reason}."
    if loss and verdict.outcome == "unlabelled":
        yield f"CANNOT BE JUDGED: {loss.why.reason}."
    elif loss:
        yield f"LOST{f' at {stage_label(loss.stage)}' if loss.stage else ''}: {loss.why.reason}."
    elif verdict.outcome == "found":
        exactly = ", exactly" if verdict.perfect and not story.tracks[0].other_hits else ""
        yield f"FOUND{exactly}: {_holding(story, story.tracks)}."
    else:
        yield "WITHIN REACH: the last graph joins enough of its hits for a match, but no tracks were built from it."


def _track_verdict(verdict: TrackVerdict) -> Iterator[str]:
    if len(shares := verdict.particles) > 1:
        yield "Its hits are from: " + ", ".join(f"{_owner(each.particle)} ({each.shared})" for each in shares)
    yield _TRACK_OUTCOMES[verdict.outcome].format(*shares)


def _hit_verdict(story: Story) -> Iterator[str]:
    if story.degrees and not any(stage.edges for stage in story.degrees):
        yield "No stage had an edge at this hit."
    particle = story.hits[0].particle
    origin = (
        f" It is from particle {particle}; --particle follows it through the stages."
        if isinstance(particle, int)
        else ""
    )
    yield f"In the end {_holding(story, story.tracks)}.{' It is noise.' if particle == 'noise' else origin}"
