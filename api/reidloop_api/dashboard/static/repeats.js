// A request whose reply was lost may have been carried out. Sent again with the same key, it happens once.
const keys = new Map();

function contentOf(address, form) {
  const files = [...form.querySelectorAll("[type=file]")].flatMap((input) => [...input.files]);
  const fields = [...new FormData(form)].filter(([, value]) => typeof value === "string");
  return JSON.stringify([address, fields, files.map(({ name, size, lastModified }) => [name, size, lastModified])]);
}

export function keyHeader(address, form) {
  const content = contentOf(address, form);
  // crypto.randomUUID would need HTTPS.
  if (!keys.has(content)) keys.set(content, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  return { "Idempotency-Key": keys.get(content) };
}

/** Once it is known to be done, the same content is a new request. */
export function forgetKey(address, form) {
  keys.delete(contentOf(address, form));
}
