// A page that is opened from disk may not start a Worker, so the search runs in a hidden frame.
// The theme would fetch a script for this from the network, unless it finds one of this name.
if (location.protocol === "file:") {
  window.Worker = class extends EventTarget {
    constructor(url) {
      super();
      const frame = Object.assign(document.createElement("iframe"), { hidden: true });
      document.body.append(frame);
      const inner = frame.contentWindow;
      inner.postMessage = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
      const script = Object.assign(inner.document.createElement("script"), { src: url });
      const loaded = new Promise((resolve) => script.addEventListener("load", resolve));
      inner.document.body.append(script);
      this.postMessage = (data) =>
        loaded.then(() => inner.dispatchEvent(new inner.MessageEvent("message", { data })));
    }
  };
}
