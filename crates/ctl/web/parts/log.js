// The end of a log. It follows new lines, but holds still for someone who has scrolled up or is selecting text.

import { Component, createRef, h } from "../vendor/preact.js";

/** @extends {Component<{text: string}, {isScrolledUp: boolean}>} */
export class Log extends Component {
  state = { isScrolledUp: false };
  /** @type {import("preact").RefObject<HTMLPreElement>} */
  #element = createRef();
  #shown = "";
  #followed = "";

  componentDidMount() {
    this.componentDidUpdate();
  }

  componentDidUpdate() {
    if (this.#followed !== this.#shown) this.#scrollToEnd();
  }

  #scrollToEnd() {
    this.#followed = this.#shown;
    this.#element.current?.scrollTo(0, this.#element.current.scrollHeight);
  }

  render() {
    const selection = getSelection();
    const isSelecting = selection?.isCollapsed === false && this.#element.current?.contains(selection.anchorNode);
    if (!this.state.isScrolledUp && !isSelecting) this.#shown = this.props.text;

    /** @param {{currentTarget: Element}} event */
    const onScroll = ({ currentTarget: { scrollTop, clientHeight, scrollHeight } }) =>
      this.setState({ isScrolledUp: scrollTop + clientHeight < scrollHeight - 4 });
    const follow = () => {
      this.#scrollToEnd();
      this.#element.current?.focus();
    };
    return h("div", { class: "log" },
      // Each update replaces the whole text, which a screen reader must not read out.
      h("pre", { ref: this.#element, role: "log", "aria-label": "Log", "aria-live": "off", tabIndex: 0, onScroll },
        this.#shown,
      ),
      this.state.isScrolledUp && h("button", { onClick: follow }, "Follow the end"),
    );
  }
}
