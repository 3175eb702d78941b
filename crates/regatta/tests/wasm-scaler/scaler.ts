// An Extism plug-in that keeps `spare` servers beyond the allocated ones.

import { Config, Host, Memory } from "@extism/as-pdk";
import { error_set } from "@extism/as-pdk/lib/env";
import { JSON } from "assemblyscript-json/assembly";

export function scale(): i32 {
  const spare = Config.get("spare");
  if (spare === null) return fail("the config has no spare");

  const review = JSON.parse(Host.inputString());
  const request = review.isObj ? (review as JSON.Obj).getObj("request") : null;
  if (request === null) return fail("the review has no request");
  const uid = request.getString("uid");
  if (uid === null) return fail("the request has no uid");
  const status = request.getObj("status");
  if (status === null) return fail("the request has no status");
  const allocated = status.getInteger("allocatedReplicas");
  if (allocated === null) return fail("the status has no allocatedReplicas");

  const replicas = allocated.valueOf() + i64.parse(spare);
  Host.outputString(`{"response":{"uid":${uid.stringify()},"scale":true,"replicas":${replicas}}}`);
  return 0;
}

function fail(message: string): i32 {
  error_set(Memory.allocateString(message).offset);
  return 1;
}

// Replaces the `env.abort` import, which Extism hosts do not offer.
// eslint-disable-next-line @typescript-eslint/no-unused-vars -- asconfig.json names it.
function reportAbort(message: string | null, file: string | null, line: u32, column: u32): void {
  fail(`${message ? message : "aborted"} at ${file ? file : "?"}:${line}:${column}`);
}
