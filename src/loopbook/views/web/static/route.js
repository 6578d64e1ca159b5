// Routing. The route is in the URL fragment, so that any view can be linked to, also in an exported file.

export function getRoute() {
  const [path, query = ""] = location.hash.replace(/^#\/?/, "").split("?");
  return { view: path || "runs", ...Object.fromEntries(new URLSearchParams(query)) };
}

export function buildLink({ view, ...parameters }) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return query.size ? `#/${view}?${query}` : `#/${view}`;
}

export function buildRunLink(id, parameters) {
  return buildLink({ view: "run", id, ...parameters });
}

export function navigate(route) {
  location.hash = buildLink(route);
}

/** Apply `changes` to the URL without adding a history entry or rendering again. */
export function updateRoute(changes) {
  history.replaceState(history.state, "", buildLink({ ...getRoute(), ...changes }));
}
