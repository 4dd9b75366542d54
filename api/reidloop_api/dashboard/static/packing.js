// Loose files as one tar. A Blob only refers to the files, so the browser still streams them from disk.
const BLOCK = 512;
const bytes = (text) => new TextEncoder().encode(text);
const padding = (size) => new Uint8Array((BLOCK - (size % BLOCK)) % BLOCK);

export const ARCHIVE = /\.(zip|tar|tgz|tar\.gz)$/i;

function header(type, size) {
  const block = new Uint8Array(BLOCK);
  const fields = { 0: "file", 100: "0000644", 124: size.toString(8).padStart(11, "0"), 148: " ".repeat(8), 156: type, 257: "ustar\u000000" };
  for (const [offset, text] of Object.entries(fields)) block.set(bytes(text), offset);
  const sum = block.reduce((total, byte) => total + byte);
  block.set(bytes(`${sum.toString(8).padStart(6, "0")}\0`), 148);
  return block;
}

// A record starts with its own length, the digits of that included.
function record(name, value) {
  const rest = ` ${name}=${value}\n`;
  let length = bytes(rest).length;
  length += String(length + String(length).length).length;
  return length + rest;
}

// POSIX's extended header holds a path of any length and a size of any magnitude.
function entry(file) {
  const extended = bytes(record("path", file.webkitRelativePath || file.name) + record("size", file.size));
  const plainSize = file.size < 8 ** 11 ? file.size : 0;
  return [header("x", extended.length), extended, padding(extended.length), header("0", plainSize), file, padding(file.size)];
}

export function pack(files) {
  return new Blob([...files.flatMap(entry), new Uint8Array(2 * BLOCK)]);
}
