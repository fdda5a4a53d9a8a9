/**
 * The playground, with a column for each model.
 * @param {string[]} models
 * @param {string | null} [deployment]
 */
export function playgroundLink(models, deployment) {
  const query = new URLSearchParams(models.map((model) => ["model", model]));
  if (deployment) query.set("deployment", deployment);
  return `#/playground?${query}`;
}
