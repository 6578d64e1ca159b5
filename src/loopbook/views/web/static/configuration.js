// The system prompt and the tool declarations of a run, which are loaded when their row is rendered.

import { renderContent } from "./content.js";
import { createElement, createErrorMessage, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { splitFields, splitMembers } from "./json.js";
import { renderText } from "./text.js";

const SUMMARY_CHARS = 200;

function renderTool(declaration) {
  const { name, description, effect } = JSON.parse(declaration);
  const schema = new Map(splitFields(declaration)).get("schema");
  return renderSection([createElement("code", renderText(name)), ` ${effect}`], description, () => [
    renderContent(".prose", description, { isProse: true }),
    renderContent(".result", schema),
  ]);
}

/** Render a closed section that shows the start of `preview`. `renderBody` is called when it is first opened. */
function renderSection(title, preview, renderBody) {
  const body = createElement("div.section-body");
  const summary = createElement(
    "summary",
    title,
    createElement("span.section-preview", renderText(preview.slice(0, SUMMARY_CHARS))),
  );
  const ontoggle = () => body.hasChildNodes() || setChildren(body, renderBody());
  return createElement("details.section", { ontoggle }, summary, body);
}

function renderAbsence(text) {
  return createElement("p.absence", text);
}

function renderSections(bytes) {
  const fields = new Map(splitFields(new TextDecoder().decode(bytes)));
  const system = JSON.parse(fields.get("system"));
  const tools = splitMembers(fields.get("tools"));
  const toolNames = tools.map((tool) => JSON.parse(tool).name).join(", ");
  return [
    system
      ? renderSection("System prompt", system, () => renderContent(".prose", system, { isProse: true }))
      : renderAbsence("No system prompt"),
    tools.length > 0
      ? renderSection(formatCount(tools.length, "tool"), toolNames, () => tools.map(renderTool))
      : renderAbsence("No tools"),
  ];
}

export function renderConfiguration(runId, seq, source) {
  const element = createElement("div.configuration");
  source
    .loadConfiguration(runId, seq)
    .then(renderSections)
    .catch(createErrorMessage)
    .then((content) => setChildren(element, content));
  return element;
}
