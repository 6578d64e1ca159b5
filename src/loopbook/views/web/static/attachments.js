// Attachments. A stored image is shown inline, and any stored file can be downloaded. A URL is only linked.

import { createButton, createElement, createErrorMessage, downloadFile } from "./dom.js";
import { formatInteger } from "./format.js";
import { renderExternalLink, renderText } from "./text.js";

/** Load the image when it approaches the viewport. A click toggles its full size. */
function renderImage({ name, type }, loadBytes, showError) {
  const image = createElement("img", {
    alt: name || "Attached image",
    onload: () => URL.revokeObjectURL(image.src),
    onerror: () => showError(new Error(`The browser cannot decode this file as ${type}.`)),
  });
  const observer = new IntersectionObserver((intersections) => {
    if (!intersections.some(({ isIntersecting }) => isIntersecting)) return;
    observer.disconnect();
    loadBytes().then((bytes) => (image.src = URL.createObjectURL(new Blob([bytes], { type }))), showError);
  });
  const button = createButton(image, () => button.classList.toggle("enlarged"), { class: "thumbnail" });
  observer.observe(button);
  return button;
}

function renderAttachment(attachment, runId, source) {
  const { name, type, size, url, seq, index } = attachment;
  if (url) return createElement("p.muted", "Attached by URL: ", renderExternalLink(url, renderText(url)));
  const loadBytes = () => source.loadMedia(runId, seq, index);
  const showError = (error) => figure.append(createErrorMessage(error));
  const filename = name || `attachment.${type.split("/")[1]}`;
  const download = () => loadBytes().then((bytes) => downloadFile(filename, bytes), showError);
  const caption = createElement(
    "figcaption",
    createElement("span", renderText(filename)),
    createElement("span.muted", `${formatInteger(size)} bytes`),
    createButton("Download", download, { class: "expand" }),
  );
  const image = type.startsWith("image/") && renderImage(attachment, loadBytes, showError);
  const note = attachment.is_omitted && createElement("p.omission-note", "Left out, after the provider rejected it.");
  const figure = createElement("figure.attachment", image, caption, note);
  return figure;
}

export function renderAttachments(media, runId, source) {
  const attachments = media.map((attachment) => renderAttachment(attachment, runId, source));
  return attachments.length > 0 && createElement("div.attachments", attachments);
}
