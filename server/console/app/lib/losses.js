// What a profile has lost, in the command line's words.

/**
 * The fields, list items and keys that `old` has and `profile` lacks.
 * @param {Record<string, any>} old
 * @param {Record<string, any>} profile
 * @returns {string[]}
 */
export const losses = (old, profile) =>
  Object.entries(old).flatMap(([name, value]) => {
    const kept = profile[name];
    if (typeof value !== "object" || value.length === 0) return kept === undefined ? name : [];
    if (!Array.isArray(value)) {
      const keys = Object.keys(value).filter((key) => kept?.[key] === undefined);
      return keys.map((key) => `${name}.${key}`);
    }
    return value
      .filter((item) => !kept?.includes(item))
      .map((item) => (name === "stop" ? `the stop ${JSON.stringify(item)}` : `${item} in ${name}`));
  });
