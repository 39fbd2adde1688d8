// Building elements. Strings always become text nodes, never markup.

export type Child = Node | string | false | null | undefined;
type Listener = (event: never) => void;
type Attributes = Record<string, string | number | boolean | undefined | Listener>;

function setAttribute(element: HTMLElement | SVGElement, name: string, value: string): void {
  // The content policy refuses the attribute, but not the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

function present(children: Child[]): (Node | string)[] {
  return children.filter((child) => child !== false && child !== null && child !== undefined);
}

function fill<E extends HTMLElement | SVGElement>(
  element: E,
  attributes: Attributes,
  children: Child[],
): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function")
      element.addEventListener(name.slice(2), value as EventListener);
    else if (name.startsWith("aria-") && value !== undefined)
      element.setAttribute(name, String(value));
    else if (value === true) element.setAttribute(name, "");
    else if (value !== undefined && value !== false) setAttribute(element, name, String(value));
  }
  element.append(...present(children));
  return element;
}

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg<Tag extends keyof SVGElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): SVGElementTagNameMap[Tag] {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function show(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...present(children));
}

/**
 * As `show`, but edits what is there, so that focus, selection and scrolling outlast a refresh.
 * An element keeps its first listeners, so one whose listeners differ needs its own `data-key`.
 */
export function patch(parent: Element, ...children: Child[]): void {
  const wanted = present(children).map((it) => (typeof it === "string" ? new Text(it) : it));
  const existing = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = existing[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node) && !edit(old, node)) old.replaceWith(node);
  });
  for (const surplus of existing.slice(wanted.length)) surplus.remove();
}

function edit(old: Node, node: Node): boolean {
  const isElement = old instanceof HTMLElement || old instanceof SVGElement;
  if (!isElement || !(node instanceof Element) || old.tagName !== node.tagName) return false;
  if (old.getAttribute("data-key") !== node.getAttribute("data-key")) return false;
  for (const name of old.getAttributeNames())
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  patch(old, ...node.childNodes);
  return true;
}

/** Returns a function that has `draw` run before the next frame, once however often it is called. */
export function oncePerFrame(draw: () => void): () => void {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      draw();
    });
  };
}
