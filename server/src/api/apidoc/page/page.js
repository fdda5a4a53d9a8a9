const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const followTheme = () => document.documentElement.classList.toggle("dark-mode", prefersDark.matches);
prefersDark.addEventListener("change", followTheme);
followTheme();

SwaggerUIBundle({
  dom_id: "#api",
  // Relative, so that it holds behind a proxy's prefix.
  url: new URL("../../openapi.json", location).href,
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  // By default the document would be sent to a public validator.
  validatorUrl: null,
});
