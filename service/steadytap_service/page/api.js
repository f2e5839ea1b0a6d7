// Talking to the server. The token stays in this tab, and never goes into a URL.

const REFUSED = 1008;

export class Refused extends Error {
  constructor(status, body) {
    super(body.detail ?? `The server answered with status ${status}.`);
    this.status = status;
    this.errors = body.errors ?? [];
  }
}

export const noAnswer = () => new Refused(0, { detail: "The server does not answer." });
export const hasToken = () => Boolean(sessionStorage.getItem("token"));
export const setToken = (token) => sessionStorage.setItem("token", token);
export const sessionPath = (...parts) => `/v1/sessions/${parts.map(encodeURIComponent).join("/")}`;

// The token as the bytes that the server compares, one character each.
const tokenBytes = () => String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem("token") ?? ""));

// `body` is a form, a value, or text that is JSON already.
export async function send(method, path, body, options = {}) {
  const headers = { ...options.headers };
  if (tokenBytes()) headers.Authorization = `Bearer ${tokenBytes()}`;
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    if (typeof body !== "string") body = JSON.stringify(body);
  }
  const response = await fetch(path, { ...options, method, headers, body }).catch(() => {
    throw noAnswer();
  });
  if (!response.ok) throw new Refused(response.status, await response.json().catch(() => ({})));
  return response;
}

export async function call(method, path, body) {
  // A change can be a large snapshot on a slow line, and giving up on it would not undo it.
  const response = await send(method, path, body, method === "GET" ? { signal: AbortSignal.timeout(10000) } : {});
  return response.status === 204 ? null : response.json();
}

// Keeps a WebSocket open, through restarts of the server, until it is closed here or refused there.
// A connection can also die without closing. Given `silentSeconds`, one that says nothing for so long is replaced.
export function listen(path, onMessage, { onLost = () => {}, silentSeconds } = {}) {
  let socket, timer;
  function drop() {
    const dropped = socket;
    clearTimeout(timer);
    dropped.onmessage = dropped.onclose = null;
    // Closing a socket that is still connecting logs an error.
    if (dropped.readyState === WebSocket.CONNECTING) dropped.onopen = () => dropped.close();
    else dropped.close();
  }
  function lose({ code } = {}) {
    drop();
    if (code !== REFUSED) timer = setTimeout(open, 1000);
    onLost();
  }
  function awaitMessage(seconds) {
    clearTimeout(timer);
    if (seconds) timer = setTimeout(lose, 1000 * seconds);
  }
  function open() {
    const token = btoa(tokenBytes()).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    const protocols = token ? ["steadytap", `bearer.${token}`] : ["steadytap"];
    socket = new WebSocket(location.origin.replace("http", "ws") + path, protocols);
    socket.onclose = lose;
    socket.onmessage = (event) => {
      awaitMessage(silentSeconds);
      onMessage(JSON.parse(event.data));
    };
    // The first message may have to wait for a session to load, or for another replica's lease to end.
    awaitMessage(silentSeconds && 4 * silentSeconds);
  }
  open();
  return {
    send(message) {
      if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
    },
    close: drop,
  };
}
