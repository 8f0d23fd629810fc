// The API client. Paths are relative, so the page also works behind a proxy's path prefix.

import { getConnectionSignal, recordResponse } from "./connection.js";

const API_KEY_STORAGE_KEY = "bernoullinet-key";
const RETRY_DELAY_MILLISECONDS = 1500;

export const apiKeyStore = {
  get: () => sessionStorage.getItem(API_KEY_STORAGE_KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(API_KEY_STORAGE_KEY, value),
  clear: () => sessionStorage.removeItem(API_KEY_STORAGE_KEY),
};

/** A failed request. The problem document's `field`, `row` and `column` locate the error. */
export class ApiError extends Error {
  /** @param {ProblemDocument} problem */
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }
}

/** @param {unknown} error @returns {ProblemDocument} */
export function extractProblem(error) {
  if (error instanceof ApiError) return error.problem;
  throw error;
}

/**
 * @param {string} path
 * @param {{method?: string, body?: object, headers?: Record<string, string>, signal?: AbortSignal}} [options]
 */
export async function sendRequest(path, { body, method = body ? "POST" : "GET", headers = {}, signal } = {}) {
  const isJson = body && !(body instanceof FormData);
  const response = await fetch(path, {
    method,
    // A change may still succeed, and an upload can be what delays the probe, so only reads are aborted.
    signal: method === "GET" ? AbortSignal.any([getConnectionSignal(), ...(signal ? [signal] : [])]) : signal,
    body: isJson ? JSON.stringify(body) : /** @type {FormData | undefined} */ (body),
    headers: {
      Authorization: `Bearer ${apiKeyStore.get()}`,
      ...(isJson && { "Content-Type": "application/json" }),
      ...headers,
    },
  }).catch(() => {
    const isUpload = body instanceof FormData;
    if (!signal?.aborted && !isUpload) recordResponse(null); // an upload also fails if its file has changed
    throw buildNetworkError(isUpload ? " If the file has changed since you chose it, choose it again." : "");
  });
  recordResponse(response);
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const fallback = {
    status: response.status,
    code: "internal_error",
    detail: `The server answered ${response.status}.`,
  };
  throw new ApiError({ ...fallback, ...(await response.json().catch(() => null)) });
}

function buildNetworkError(hint = "") {
  return new ApiError({ status: 0, code: "unavailable", detail: `The server could not be reached.${hint}` });
}

/** @param {Parameters<typeof sendRequest>} request @returns {Promise<any>} */
export async function fetchJson(...request) {
  return (await sendRequest(...request)).json().catch(() => {
    throw buildNetworkError();
  });
}

/** @type {Promise<Record<string, {properties: Record<string, Schema>}>> | undefined} */
let schemasPromise;

/** Fetch a schema from the OpenAPI document, which is cached. @param {string} name */
export async function fetchSchema(name) {
  schemasPromise ??= fetchJson("openapi.json").then((openApiDocument) => openApiDocument.components.schemas);
  try {
    return (await schemasPromise)[name];
  } catch (error) {
    schemasPromise = undefined;
    throw error;
  }
}

/**
 * Fetch a version with its report.
 * @param {string} name @param {number} versionNumber @returns {Promise<ValidVersion>}
 */
export async function fetchVersion(name, versionNumber) {
  /** @type {Version} */
  const version = await fetchJson(`models/${name}/versions/${versionNumber}`);
  if (version.error !== undefined) throw new ApiError({ status: 422, code: "corrupt_model", detail: version.error });
  return version;
}

/**
 * Fetch a model with its live version and its `limit` newest versions. Returns null on 404.
 * @param {string} name @returns {Promise<Model | null>}
 */
export async function fetchModel(name, { limit = 1, reports = false } = {}) {
  try {
    return await fetchJson(`models/${name}?limit=${limit}&reports=${reports}`);
  } catch (error) {
    if (extractProblem(error).code === "not_found") return null;
    throw error;
  }
}

/** Fetch all models without reports, most recently trained first. */
export async function fetchModels() {
  /** @type {Model[]} */
  const models = await fetchJson("models");
  const getCreationTime = (/** @type {Model} */ model) =>
    model.versions.findLast((version) => version.error === undefined)?.created ?? "";
  return models.sort((a, b) => getCreationTime(b).localeCompare(getCreationTime(a)));
}

/** @param {File} file @param {Record<string, string | number | undefined>} fields */
export function buildFormData(file, fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields))
    if (value !== undefined && value !== "") form.append(name, String(value));
  form.append("file", file);
  return form;
}

/**
 * Yield a job's events until it finishes. If the connection drops, yield null and resume the stream.
 * Uses fetch because EventSource cannot send the Authorization header.
 * @param {string} id @param {AbortSignal} signal @returns {AsyncGenerator<JobEvent | null>}
 */
export async function* streamJobEvents(id, signal) {
  let epoch = 0;
  while (!signal.aborted) {
    try {
      const response = await sendRequest(`jobs/${id}/events`, { signal, headers: { "Last-Event-ID": String(epoch) } });
      for await (const line of readLines(response)) {
        if (!line.startsWith("data: ")) continue;
        /** @type {JobEvent} */
        const job = JSON.parse(line.slice(6));
        epoch = job.losses.at(-1)?.[0] ?? epoch;
        yield job;
        if (isJobFinished(job)) return;
      }
    } catch (error) {
      if (error instanceof ApiError && error.problem.status >= 400 && error.problem.status < 500) throw error;
    }
    yield null;
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MILLISECONDS));
  }
}

/** @param {Job} job */
export function isJobFinished(job) {
  return job.state !== "queued" && job.state !== "running";
}

/** @param {Response} response */
async function* readLines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk; reader && !(chunk = await reader.read()).done;) {
    const completeLines = (partialLine + chunk.value).split("\n");
    partialLine = completeLines.pop() ?? "";
    yield* completeLines;
  }
}
