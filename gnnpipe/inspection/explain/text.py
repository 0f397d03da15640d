"""What `gnnpipe explain` prints. The verdict comes last, where it stays on the screen."""

from collections.abc import Iterator

from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.stage_kinds import CLASSIFIERS
from gnnpipe.event import event_name
from gnnpipe.inspection.explain.verdict import holding_text
from gnnpipe.inspection.text import counted, number, stage_label, table

_TRACK_OUTCOMES = {
    "matched": "It matches particle {particle}: it has {shared} of that particle's {hits} hits.",
    "fragment": "It is a fragment of particle {particle}: it has only {shared} of that particle's {hits} hits.",
    "fake": "It is a fake: no particle has more than half of its hits.",
    "unlabelled": "Too many of its hits are unlabelled to judge it.",
    None: "There is no truth to judge it by; --truth EVENTS gives some.",
}


def explanation_lines(story: Figures) -> Iterator[str]:
    yield f"{story['kind'].capitalize()} {story['id']} of {event_name(story['event'])}{_facts(story)}"
    yield ""
    header = ("hit", "volume", "layer", "module", "r, mm", "φ", "z, mm", "track", "particle")
    yield from table(header, (_hit_row(hit, story) for hit in story["hits"]), left=())
    for at, positions in enumerate(story["passes"]):
        yield from _pass(story, at, positions)
    if (hidden := story.get("edges_in_all", 0) - len(story["edges"])) > 0:
        yield f"  Not shown: {counted(hidden, 'edge')} that did no better."
    if story["track_changes"]:
        yield ""
    for change in story["track_changes"]:
        yield f"After {stage_label(change['stage'])}: {_holding(story, change['tracks'])}."
    changes = story["track_changes"]
    if changes and {each["track"] for each in changes[-1]["tracks"]} != {each["track"] for each in story["tracks"]}:
        yield "Later stages numbered the tracks anew; the table of hits has the final numbers."
    yield ""
    yield from story["notes"]
    yield from {"particle": _particle_verdict, "track": _track_verdict, "hit": _hit_verdict}[story["kind"]](story)


def _facts(story: Figures) -> str:
    if (facts := story.get("particle")) is not None:
        # A truth without vertices has them at the origin.
        origin = f", from r = {facts['radius']:.3g} mm, z = {facts['vertex_z']:.4g} mm"
        origin = origin if facts["radius"] or facts["vertex_z"] else ""
        motion = f"pT {facts['pt']:.3g} GeV, η {facts['eta']:.2f}{origin}; " if facts["pt"] >= 0 else ""
        layers = f" on {counted(facts['layers'], 'layer')}" if any("layer_id" in hit for hit in story["hits"]) else ""
        target = "" if facts["is_target"] else " (not a target of gnnpipe evaluate)"
        return f": {motion}{counted(len(story['hits']), 'hit')}{layers}{target}"
    if fit := story.get("parameters"):
        chi2 = f"chi2 {fit['chi2']:.3g} for {fit['ndf']} degrees of freedom"
        return f": pT {fit['pt']:.3g} GeV, η {fit['eta']:.2f}, {chi2}, quality {fit['quality']:.3f}"
    return ""


def _owner(particle: object) -> str:
    return "unlabelled" if particle is None else str(particle)


def _hit_row(hit: Figures, story: Figures) -> list[object]:
    place = [hit.get(key, "") for key in ("volume_id", "layer_id", "module_id")]
    position = [f"{hit[key]:.{digits}f}" if key in hit else "" for key, digits in (("r", 1), ("phi", 4), ("z", 1))]
    owner = _owner(hit["particle"]) if story["has_truth"] and story["kind"] != "particle" else ""
    return [hit["hit_id"], *place, *position, hit["track"] or "-", owner]


def _pass(story: Figures, at: int, positions: list[int]) -> Iterator[str]:
    fates = [(edge, fate) for edge in story["edges"] for fate in edge["fates"] if fate["pass"] == at]
    if not fates:
        return
    stages = [stage for stage in fates[0][0]["stages"] if stage["position"] in positions]
    yield ""
    title = "True edges" if story["kind"] == "particle" else "Edges"
    yield f"{title} from {stage_label(stages[0])} to {stage_label(stages[-1])}"
    if all(fate["cause"] == "taken" for _, fate in fates):
        yield "  All have a hit that is on a track already."
        return
    scored = _scoring_stages([edge for edge, _ in fates], stages)
    header = ["edge", "truth", *(_score_heading(stage) for stage in scored), "fate"]
    rows = []
    for edge, fate in fates:
        scores = {stage["position"]: number(stage["score"]) for stage in edge["stages"]}
        truth = "" if story["kind"] == "particle" else {True: "true", False: "false", None: ""}[edge["true"]]
        position = fate["stage"]["position"]
        where = f"LOST{f' at {position}' if position >= 0 else ''}: " if fate["lost"] else ""
        cells = [scores[stage["position"]] for stage in scored]
        rows.append(["{} -> {}".format(*edge["hits"]), truth, *cells, where + fate["reason"]])
    yield from table(header, rows, left=(0, 1, len(header) - 1))


def _scoring_stages(edges: list[Figures], stages: list[Figures]) -> list[Figures]:
    """Those that gave any of these edges a new score."""
    changed = set()
    for edge in edges:
        before = None
        for stage in edge["stages"]:
            if stage["score"] is not None and (stage["score"] != before or stage["type"] in CLASSIFIERS):
                changed.add(stage["position"])
            before = stage["score"]
    return [stage for stage in stages if stage["position"] in changed]


def _score_heading(stage: Figures) -> str:
    if stage["position"] < 0:
        return "input"
    return f"{stage['position']} {stage['name'] or {'logits': 'logit'}.get(stage['score_kind'], stage['type'])}"


def _holding(story: Figures, tracks: list[Figures]) -> str:
    if story["kind"] != "hit":
        return holding_text(tracks, len(story["hits"]))
    return (
        f"it is on track {tracks[0]['track']}, of {counted(tracks[0]['hits'], 'hit')}"
        if tracks
        else "it is on no track"
    )


def _particle_verdict(story: Figures) -> Iterator[str]:
    loss = story["lost_at"]
    for setback in story["setbacks"]:
        stage, lost_at = setback["stage"], loss and loss["stage"]
        if stage and setback["cause"] != "taken" and not (lost_at and stage["position"] >= lost_at["position"]):
            yield f"Out of reach at {stage_label(setback['stage'])}: {setback['reason']}."
    if loss:
        yield f"LOST{f' at {stage_label(loss_stage)}' if (loss_stage := loss['stage']) else ''}: {loss['reason']}."
    elif story["outcome"] == "found":
        exactly = ", exactly" if story["perfect"] and not story["tracks"][0]["other_hits"] else ""
        yield f"FOUND{exactly}: {_holding(story, story['tracks'])}."
    else:
        yield "WITHIN REACH: the last graph joins more than half of its hits, and no tracks were built from it."


def _track_verdict(story: Figures) -> Iterator[str]:
    if len(story["particles"]) > 1:
        yield "Its hits are from: " + ", ".join(
            f"{_owner(each['particle'])} ({each['shared']})" for each in story["particles"]
        )
    yield _TRACK_OUTCOMES[story["outcome"]].format(**(story["particles"] or [{}])[0])


def _hit_verdict(story: Figures) -> Iterator[str]:
    if story["degrees"] and not any(stage["edges"] for stage in story["degrees"]):
        yield "No stage had an edge at this hit."
    particle = story["hits"][0]["particle"]
    origin = f" It is from particle {particle}; --particle tells its story." if isinstance(particle, int) else ""
    yield f"In the end {_holding(story, story['tracks'])}.{' It is noise.' if particle == 'noise' else origin}"
