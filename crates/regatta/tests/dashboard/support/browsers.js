// Headless Chromium and Firefox, as the system has installed them. Neither can look up a name.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import puppeteer from "puppeteer-core";

/** @typedef {"chromium" | "firefox"} Engine */
/** @typedef {import("puppeteer-core").Browser} Browser */
/** @typedef {import("puppeteer-core").Page} Page */

/** @type {Engine[]} */
export const ENGINES = ["chromium", "firefox"];
const LAUNCH_TIMEOUT = 120_000;

/** @param {string[]} names */
function program(...names) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const found = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  if (!found) throw new Error(`${names.join(" or ")} is not on PATH; install it`);
  return found;
}

/** @param {Engine} engine */
export function launch(engine) {
  // The tests handle signals, so that they also stop their daemons.
  const common = { timeout: LAUNCH_TIMEOUT, handleSIGINT: false, handleSIGTERM: false };
  if (engine === "chromium") {
    return puppeteer.launch({
      ...common,
      executablePath: program("chromium"),
      pipe: true,
      args: [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--disable-component-update",
        "--disable-quic",
        "--disable-gpu",
        ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
      ],
    });
  }
  return puppeteer.launch({
    ...common,
    browser: "firefox",
    executablePath: program("firefox-esr", "firefox"),
    // For `prefer`.
    args: ["--remote-allow-system-access"],
    env: { ...process.env, MOZ_DISABLE_NONLOCAL_CONNECTIONS: "1" },
    // Puppeteer's own preferences turn off updates and telemetry.
    extraPrefsFirefox: {
      "network.dns.disabled": true,
      "network.trr.mode": 5,
      "network.proxy.type": 0,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
      "dom.push.connection.enabled": false,
      "dom.ipc.processPrelaunch.enabled": false,
    },
  });
}

/**
 * Changes the system's theme, as the page sees it.
 * @param {Engine} engine @param {Page} page @param {"light" | "dark"} theme
 */
export async function prefer(engine, page, theme) {
  if (engine === "chromium") return page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: theme }]);
  // WebDriver BiDi has no command for it, so Firefox's own window changes the setting.
  const { connection } = /** @type {any} */ (page.browser());
  const { result } = await connection.send("browsingContext.getTree", { "moz:scope": "chrome" });
  await connection.send("script.evaluate", {
    expression: `Services.prefs.setIntPref("layout.css.prefers-color-scheme.content-override", ${theme === "dark" ? 0 : 1})`,
    target: { context: result.contexts[0].context },
    awaitPromise: false,
  });
}
