// Reads a dropped folder, and picks out what an upload needs.

const ARCHIVE = /\.(zip|tar|tar\.gz|tgz)$/i;
/** With room to spare: the server decides which of these it stores. */
const SETTINGS = /\.(json|jinja)$/;
/** The server uses the first of these that a folder has. */
const WEIGHTS = ["adapter_model.safetensors", "adapters.safetensors", "adapter_model.bin"];
/** The server explains a refusal or a warning from the name alone, so these are sent empty. */
const NAME_ONLY = /(^|\/)(merges\.txt|tokenizer\.model|model\.safetensors|pytorch_model\.bin)$/;
const CHECKPOINT = /(^|\/)checkpoint-[^/]*\/$/;
const CONFIG = "adapter_config.json";

/**
 * @param {FileList | null} files From a file input.
 * @returns {PickedFile[]}
 */
export const chosenFiles = (files) =>
  [...(files ?? [])].map((file) => ({ path: file.webkitRelativePath || file.name, file }));

/** @param {DataTransfer} drop */
export async function droppedFiles(drop) {
  // The items are gone after the first await.
  const entries = [...drop.items].flatMap((item) => item.webkitGetAsEntry() ?? []);
  return (await Promise.all(entries.map(filesUnder))).flat();
}

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<PickedFile[]>}
 */
async function filesUnder(entry) {
  if (entry.isFile) {
    const leaf = /** @type {FileSystemFileEntry} */ (entry);
    const file = await new Promise((resolve, reject) => leaf.file(resolve, reject));
    return [{ path: entry.fullPath.slice(1), file }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return files;
    files.push(...(await Promise.all(batch.map(filesUnder))).flat());
  }
}

/**
 * Leaves out a trainer's checkpoints and optimiser state, which can be many times the adapter.
 * @param {PickedFile[]} files
 * @returns {PickedFile[]}
 */
export function neededFiles(files) {
  if (files.length === 1 && files.every(({ path }) => ARCHIVE.test(path))) return files;
  const adapters = files
    .filter(({ file }) => file.name === CONFIG)
    .map(({ path }) => path.slice(0, -CONFIG.length));
  const outermost = adapters.filter(
    (inner) => !adapters.some((outer) => inner !== outer && inner.startsWith(outer)),
  );
  const finished = outermost.filter((folder) => !CHECKPOINT.test(folder));
  const chosen = finished.length ? finished : outermost;
  const checkpoints = adapters.filter((folder) => !chosen.includes(folder));
  const paths = new Set(files.map(({ path }) => path));
  /** @param {string} folder */
  const weightsIn = (folder) => WEIGHTS.find((name) => paths.has(folder + name));
  return files.flatMap(({ path, file }) => {
    if (checkpoints.some((folder) => path.startsWith(folder))) return [];
    if (NAME_ONLY.test(path)) return { path, file: new File([], file.name) };
    const isWeights = file.name === weightsIn(path.slice(0, -file.name.length));
    return isWeights || SETTINGS.test(path) ? { path, file } : [];
  });
}

/**
 * The folder's or the archive's name, made valid as an adapter's.
 * @param {PickedFile[]} files
 */
export function suggestedName(files) {
  const [top = "", below] = files[0]?.path.split("/") ?? [];
  const name = below || ARCHIVE.test(top) ? top.replace(ARCHIVE, "") : "";
  return name.replace(/[^\w.-]+/g, "-").slice(0, 128);
}
