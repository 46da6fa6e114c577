// Follows each widget's own script, whose export views/panel.py names `ownScript`. It says when the kernel is gone.

const SCROLL_PAUSE_MS = 400;

export default {
  render({ model, el, ...rest }) {
    const notice = Object.assign(document.createElement("div"), { className: "qk-error", role: "alert" });
    notice.textContent = "This widget's kernel was restarted or shut down, so it cannot answer. Run the cell again.";

    // JupyterLab tells a widget nothing when its kernel goes, but refuses its next message.
    function send(...message) {
      try {
        model.send(...message);
      } catch (error) {
        console.warn("qakit:", error);
        if (!notice.isConnected) el.prepend(notice);
        // Only for the widget in use, and after JupyterLab has scrolled to the cell that was clicked.
        if (el.matches(":hover, :focus-within")) setTimeout(() => notice.scrollIntoView({ block: "nearest" }), SCROLL_PAUSE_MS);
      }
    }

    return ownScript.render({ model: { ...model, send }, el, ...rest });
  },
};
