// Operations on the source text of JSON. Values are not converted, because JavaScript would round large numbers.

import { formatInteger } from "./format.js";

const STRUCTURAL_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|[{}[\],]/g;
const LEADING_STRING = /^"[^"\\]*(?:\\.[^"\\]*)*"/;
const TRAILING_ESCAPE = /(?<!\\)((?:\\\\)*)\\(?:u[\da-fA-F]{0,3})?$/;
const CLOSING_BRACKETS = { "{": "}", "[": "]" };
// The content of an attachment, or the signature of reasoning, in any protocol.
const BASE64_VALUE =
  /(;base64,|"(?:data|signature|thoughtSignature|encrypted_content)": ?"(?=[\w+/-]{64}))([\w+/-]+=*)"/g;

export function isJsonContainer(text) {
  if (!/^\s*[{[]/.test(text)) return false;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Return the source text of each member of a JSON object or array. */
export function splitMembers(json) {
  const members = [];
  let depth = 0;
  let start = 1;
  for (const { 0: token, index } of json.matchAll(STRUCTURAL_TOKEN)) {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if ((token === "," && depth === 1) || depth === 0) {
      members.push(json.slice(start, index).trim());
      start = index + 1;
    }
  }
  return members.filter(Boolean);
}

/** Return [key, source text of the value] for each member of a JSON object. */
export function splitFields(json) {
  return splitMembers(json.trim()).map((member) => {
    const [quotedKey] = member.match(LEADING_STRING);
    const valueStart = member.indexOf(":", quotedKey.length) + 1;
    return [JSON.parse(quotedKey), member.slice(valueStart).trim()];
  });
}

/** Make the start of a JSON container valid by closing its brackets. Return null if `prefix` is not such a start. */
export function closeJsonPrefix(prefix) {
  let closingBrackets = "";
  let completeMembers = "";
  for (const { 0: token, index } of prefix.matchAll(STRUCTURAL_TOKEN)) {
    if (token === "{" || token === "[") closingBrackets = CLOSING_BRACKETS[token] + closingBrackets;
    if (token === "}" || token === "]") closingBrackets = closingBrackets.slice(1);
    if (token === ",") completeMembers = prefix.slice(0, index) + closingBrackets;
  }
  const withClosedString = `${prefix.replace(TRAILING_ESCAPE, "$1")}…"${closingBrackets}`;
  return [withClosedString, completeMembers].find(isJsonContainer) ?? null;
}

/** Replace each base64 value in the body of a request or a response by a placeholder with its size. */
export function elideBase64(json) {
  return json.replace(BASE64_VALUE, (_, opening, data) => {
    const byteCount = Math.floor((3 * data.replace(/=+$/, "").length) / 4);
    return `${opening}‹${formatInteger(byteCount)} bytes in base64›"`;
  });
}
