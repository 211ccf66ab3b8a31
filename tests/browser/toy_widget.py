"""A widget that uses each part of the protocol, for testing the hosts themselves."""

import anywidget
import traitlets


class Toy(anywidget.AnyWidget):
    _esm = """
    const text = (view) => new TextDecoder().decode(view);
    export default {
      render({ model, el }) {
        el.innerHTML = `<button>add</button> <button>ask</button> <button>throw</button>
          <output class="count"></output> <output class="blob"></output>
          <output class="answer"></output>`;
        const [add, ask, fail, count, blob, answer] = el.children;
        const draw = () => {
          count.value = model.get("count");
          blob.value = text(model.get("blob"));
        };
        add.onclick = () => {
          model.set("count", model.get("count") + 1);
          model.save_changes();
        };
        ask.onclick = () => model.send("reverse", undefined, [new TextEncoder().encode("abc")]);
        fail.onclick = () => { throw new Error("thrown by the toy"); };
        model.on("change:count", draw);
        model.on("change:blob", draw);
        model.on("msg:custom", (_, buffers) => (answer.value = text(buffers[0])));
        draw();
      },
    };
    """
    count = traitlets.Int(0).tag(sync=True)
    blob = traitlets.Bytes(b"first").tag(sync=True)

    def __init__(self, **traits):
        super().__init__(**traits)
        self.on_msg(lambda _, content, buffers: self.send(content, [bytes(buffers[0])[::-1]]))
