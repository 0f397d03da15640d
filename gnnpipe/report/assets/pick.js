// What the user picked in the event display, and the text that describes it.
//
// A pick has a `particle` (a row of the event's particles, or -1), and may have the `hit` that was clicked and a
// `track`. It follows its particle through the stages if it has one, or else its track's hits, or else its hit.

// A layer's lines are paths that begin at `starts`, or else pairs.
const lineCount = (layer) => (layer.starts ? layer.starts.length - 1 : layer.nodes.length / 2);
const lineStart = (layer, line) => (layer.starts ? layer.starts[line] : 2 * line);
const lineHits = (layer, line) => layer.nodes.subarray(lineStart(layer, line), lineStart(layer, line + 1));
const plural = (count, noun) => `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children); // Strings are appended as text.
  return made;
}

class Picker {
  constructor(event) {
    this.event = event;
  }

  // `layer` and `line` are absent for a click on a bare hit.
  fromClick({ hit, layer, line }, stage) {
    const track = layer?.track_id ? this.track(layer, line, stage) : undefined;
    const particle = layer?.particle?.[line] ?? this.event.particles?.of_hit[hit] ?? -1;
    if (particle >= 0) return { hit, particle };
    return { hit, particle, track: track ?? this.tracksWith(new Set([hit]), Infinity)[0] };
  }

  track(layer, line, stage) {
    const isFinal = stage >= this.event.scenes.length - 1;
    return { id: layer.track_id[line], hits: lineHits(layer, line), label: layer.label, role: layer.role, isFinal };
  }

  // While a later pass works on edges, the tracks are those of the last stage that made any.
  tracksWith(hits, stage) {
    const scenes = this.event.scenes.slice(0, stage + 1);
    const at = scenes.findLastIndex((scene) => scene.layers.some((layer) => layer.track_id));
    const tracks = [];
    for (const layer of scenes[at]?.layers.filter((each) => each.track_id) ?? []) {
      for (let line = 0; line < lineCount(layer); line++) {
        const shared = lineHits(layer, line).filter((hit) => hits.has(hit)).length;
        if (shared) tracks.push({ ...this.track(layer, line, at), shared });
      }
    }
    return tracks.sort((a, b) => b.shared - a.shared);
  }

  hitsOf({ hit, particle, track }) {
    return new Set(particle >= 0 ? lineHits(this.event.particles, particle) : (track?.hits ?? [hit]));
  }

  // The lost particles, the highest pT first, and the fake tracks of the last stage. Each entry is a text and a pick.
  failures() {
    const { particles, scenes } = this.event;
    if (!particles) return {};
    const withRole = (role) => scenes.at(-1).layers.find((layer) => layer.role === role);
    const [lost, fakes] = [[...(withRole("lost")?.particle ?? [])], withRole("fake")];
    lost.sort((a, b) => (particles.pt[b] || 0) - (particles.pt[a] || 0));
    return {
      "Lost particles": lost.map((particle) => {
        const [pt, hits] = [particles.pt[particle], lineHits(particles, particle).length];
        const size = Number.isNaN(pt) ? plural(hits, "hit") : `${pt.toFixed(2)} GeV`;
        return [`${size}, ${particles.verdicts[particles.verdict[particle]].brief}, particle ${particles.id[particle]}`, { particle }];
      }),
      "Fake tracks": [...(fakes?.track_id.keys() ?? [])].map((line) => {
        const track = this.track(fakes, line, Infinity);
        return [`track ${track.id}, ${plural(track.hits.length, "hit")}`, { particle: -1, track }];
      }),
    };
  }

  describe(pick, stage) {
    const { event } = this;
    const { hit, particle, track } = pick;
    const hits = this.hitsOf(pick);
    const paragraph = (text, className = "") => element("p", { className }, text);
    const parts = hit === undefined ? [] : [paragraph(this.hitText(hit))];
    let subject = `--hit ${event.hit_id[hit ?? track?.hits[0]]}`;
    if (particle >= 0) {
      const { id, pt, eta, verdict, verdicts } = event.particles;
      const facts = Number.isNaN(pt[particle]) ? [] : [`pT ${pt[particle].toPrecision(3)} GeV`];
      if (Number.isFinite(eta[particle])) facts.push(`η ${eta[particle].toFixed(2)}`);
      parts.push(paragraph(`Particle ${id[particle]}: ${[...facts, plural(hits.size, "hit")].join(", ")}.`));
      parts.push(paragraph(verdicts[verdict[particle]].text, "verdict"));
      subject = `--particle ${id[particle]}`;
    } else if (event.particles) {
      parts.push(paragraph(track ? this.trackText(track) : "It is noise, or unlabelled.", "verdict"));
    }
    // Tracks are numbered anew by each stage, and explain knows them by their last numbers.
    if (particle < 0 && track?.isFinal) subject = `--track ${track.id}`;
    return [...parts, paragraph(this.holdersText(hits, stage)), element("code", {}, `${event.explain} ${subject}`)];
  }

  hitText(hit) {
    const { hit_id, coordinates, position } = this.event;
    return `Hit ${hit_id[hit]}: ${position.map((name) => `${name} ${coordinates[name][hit].toFixed(1)} mm`).join(", ")}.`;
  }

  trackText(track) {
    const { of_hit, id } = this.event.particles;
    const counts = new Map();
    for (const hit of track.hits) counts.set(of_hit[hit], (counts.get(of_hit[hit]) ?? 0) + 1);
    const sources = [...counts].sort((a, b) => b[1] - a[1]);
    const parts = sources.map(([row, count]) => `${count} ${row < 0 ? "noise or unlabelled" : `of particle ${id[row]}`}`);
    return `Track ${track.id}${track.role === "fake" ? " is a fake" : ""}. Its hits: ${parts.join(", ")}.`;
  }

  holdersText(hits, stage) {
    const parts = this.tracksWith(hits, stage).map(
      (track) => `${track.shared} on track ${track.id}, which has ${plural(track.hits.length, "hit")} (${track.label})`,
    );
    return parts.length ? `Its hits at this stage: ${parts.join("; ")}.` : "It is on no track at this stage.";
  }
}
