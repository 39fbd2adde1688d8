// Light or dark: as the system has it, until the user chooses.

import { h } from "./ui/dom";
import { recall, remember } from "./ui/storage";

const { style } = document.documentElement;

export function restoreTheme(): void {
  style.colorScheme = recall("localStorage", "theme") ?? "";
}

export function themeButton(): HTMLElement {
  const onclick = (): void => {
    const isDark = style.colorScheme
      ? style.colorScheme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = isDark ? "light" : "dark";
    remember("localStorage", "theme", style.colorScheme);
  };
  const label = "Switch between light and dark";
  return h("button", {
    type: "button",
    class: "theme",
    title: label,
    "aria-label": label,
    onclick,
  });
}
