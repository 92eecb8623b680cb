// JSON that keeps every number as it was written: JavaScript would round a 19-digit account number.

const MARK = `#${crypto.getRandomValues(new Uint32Array(4)).join("-")}#`;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?/g;
const MARKED = new RegExp(`"${MARK}([^"]+)"`, "g");

class ExactNumber {
  constructor(digits) {
    this.digits = digits;
  }
  toString() {
    return this.digits;
  }
  toJSON() {
    return MARK + this.digits;
  }
}

export function parse(text) {
  const plain = JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    token[0] === '"' || String(Number(token)) === token ? token : `"${MARK}${token}"`,
  );
  if (marked.length === text.length) return plain;
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? new ExactNumber(value.slice(MARK.length)) : value,
  );
}

export const stringify = (value, indent = 0) => JSON.stringify(value, null, indent).replace(MARKED, "$1");
