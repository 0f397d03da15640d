// The event's arrays come deflated and in base 64, each once, and are referred to by their place in the list.

const ARRAY_TYPES = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array };

async function unpackArray({ dtype, bytes }) {
  const text = atob(bytes);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new ARRAY_TYPES[dtype](await new Response(stream).arrayBuffer());
}

async function unpackEvent(text) {
  const { arrays, event } = JSON.parse(text);
  const unpacked = await Promise.all(arrays.map(unpackArray));
  const fill = (value) => {
    if (value === null || typeof value !== "object") return value;
    if (Array.isArray(value)) return value.map(fill);
    if ("array" in value) return unpacked[value.array];
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, fill(item)]));
  };
  return fill(event);
}
