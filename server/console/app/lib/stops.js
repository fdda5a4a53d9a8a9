// Finds where a reply runs on, and adds to the stored stops.

import { call, ifMatch, putDeployment, readDeployment } from "./admin.js";
import { hasStatus, path } from "./http.js";

/** What turn markers look like, as in an adapter's check: `<|user|>`, `[INST]`, `\nUser:`. */
const MARKER =
  /<[|｜][^\s<>]+[|｜]>|<\/?s>|<\w+_of_\w+>|\[\/?[A-Z_]{3,}\]|\n(#+ )?(User|USER|Human|Assistant|ASSISTANT|Question|Instruction):/g;

const ATTEMPTS = 5;

/**
 * The first marker that follows some text.
 * @param {string} reply
 */
export function findRunOn(reply) {
  const found = [...reply.matchAll(MARKER)].find(({ index }) => reply.slice(0, index).trim());
  return found && { start: found.index, marker: found[0] };
}

/**
 * @param {string} name
 * @param {string} text
 * @returns {Promise<DescribedVersion>} The newest version, which has the stop.
 */
export const addAdapterStop = (name, text) =>
  retried(async () => {
    /** @type {Version} */
    const newest = await call("GET", path`~/adapters/${name}`);
    return call("PATCH", path`~/adapters/${name}`, {
      body: { stop: withStop(newest.profile, text) },
      headers: ifMatch(newest.version),
    });
  });

/**
 * @param {string} name
 * @param {string} text
 */
export const addDeploymentStop = (name, text) =>
  retried(async () => {
    const { deployment, tag } = await readDeployment(name);
    const profile = { ...deployment.profile, stop: withStop(deployment.profile, text) };
    return putDeployment({ ...deployment, profile }, ifMatch(tag));
  });

/**
 * @param {Profile} profile
 * @param {string} text
 */
const withStop = (profile, text) => [...new Set([...(profile.stop ?? []), text])];

/**
 * A write replaces the whole list, so one that loses a race starts again from the winner's.
 * @template T
 * @param {() => Promise<T>} readAndWrite
 */
async function retried(readAndWrite) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await readAndWrite();
    } catch (error) {
      if (attempt === ATTEMPTS || !hasStatus(error, 412)) throw error;
    }
  }
}
