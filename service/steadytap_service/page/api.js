// Talking to the server. The token stays in this tab, and never goes into a URL.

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

export async function send(method, path, body, options = {}) {
  const headers = { ...options.headers };
  if (tokenBytes()) headers.Authorization = `Bearer ${tokenBytes()}`;
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(path, { ...options, method, headers, body }).catch(() => {
    throw noAnswer();
  });
  if (!response.ok) throw new Refused(response.status, await response.json().catch(() => ({})));
  return response;
}

export async function call(method, path, body) {
  const response = await send(method, path, body, { signal: AbortSignal.timeout(10000) });
  return response.status === 204 ? null : response.json();
}

// Keeps a WebSocket open, through restarts of the server, until it is closed here or refused there.
export function listen(path, onMessage) {
  let socket, timer;
  function open() {
    const token = btoa(tokenBytes()).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    const protocols = token ? ["steadytap", `bearer.${token}`] : ["steadytap"];
    socket = new WebSocket(location.origin.replace("http", "ws") + path, protocols);
    socket.onmessage = (event) => onMessage(JSON.parse(event.data));
    socket.onclose = (event) => {
      if (event.code !== 1008) timer = setTimeout(open, 1000);
    };
  }
  open();
  return {
    send(message) {
      if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
    },
    close() {
      clearTimeout(timer);
      socket.onmessage = socket.onclose = null;
      // Closing a socket that is still connecting logs an error.
      if (socket.readyState === WebSocket.CONNECTING) socket.onopen = () => socket.close();
      else socket.close();
    },
  };
}
