// Builds elements. A string only ever becomes a text node, so no name or reply can become markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is the class.
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  // Children come first, since a select's value must be one of its options.
  fill(element, children);
  if (typeof properties !== "string") Object.assign(element, properties);
  else if (properties) element.className = properties;
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  fill(element, children);
  return element;
}

/**
 * Replaces the element's children. False, null and undefined stand for nothing.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) fragment.append(`${child}`);
  };
  add(children);
  element.replaceChildren(fragment);
}

let lastId = 0;

export const uniqueId = () => `id-${++lastId}`;
