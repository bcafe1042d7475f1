// Talking to the program. It holds all state, so a reload or a second tab shows the same step.

// Tells this tab from others, so that the program knows whether anybody is looking.
const PAGE = crypto.randomUUID();

export let state = {};
export let receivedAt = 0;
export let connected = true;
// The number of commands that the program has not answered yet.
export let pending = 0;
let lastCommand = Promise.resolve();

export const isLive = () => connected && !state.closed;

export async function follow(onChange) {
  while (!state.closed) {
    const wasConnected = connected;
    try {
      const response = await fetch(`state?page=${PAGE}&seen=${connected ? (state.version ?? "") : ""}`);
      state = await response.json();
      receivedAt = performance.now();
      connected = true;
    } catch {
      connected = false;
    }
    onChange(connected && !wasConnected);
    if (!connected) await new Promise((resume) => setTimeout(resume, 1000));
  }
}

export const UNREACHABLE = "it did not reach the program";

// Commands go one at a time, so that they arrive in order. Gives the reason for a refusal, or null.
// Once a command of a `run` is refused, so are those after it.
export function send(command, run = {}) {
  const post = async () => {
    try {
      const response = await fetch(`command?page=${PAGE}`, { method: "POST", body: JSON.stringify(command) });
      return (await response.json()).error ?? null;
    } catch {
      return UNREACHABLE;
    }
  };
  pending++;
  lastCommand = lastCommand.then(async () => (run.broken ??= await post())).finally(() => pending--);
  return lastCommand;
}

addEventListener("pagehide", () => navigator.sendBeacon(`command?page=${PAGE}`, '{"leave": true}'));
