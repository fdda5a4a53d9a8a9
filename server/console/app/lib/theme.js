// Light or dark: the system's, until the user picks the other.

const STORED = "loraloom.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(STORED) ?? "system";
}

export function switchTheme() {
  if (localStorage.getItem(STORED)) localStorage.removeItem(STORED);
  else localStorage.setItem(STORED, system.matches ? "light" : "dark");
  applyTheme();
}
