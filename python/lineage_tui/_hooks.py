"""Wrapping ONNX Runtime's Python classes, so that each call is written to a spool. No failure of ours is raised."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ._sessions import Pointer, component_of, facts_of, readable, site
from ._spool import Call, Limits, Session, Spool

Method = Callable[..., Any]


@dataclass
class _Known:
    session: Session
    input_types: dict[str, str]
    output_names: list[str]


@dataclass
class _Bound:
    inputs: dict[str, Any] = field(default_factory=dict)
    # In the order of their first binding, as ONNX Runtime gives them back.
    outputs: dict[str, None] = field(default_factory=dict)


def _text_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class Recorder:
    def __init__(self, folder: str, limits: Limits) -> None:
        self._folder = folder
        self._limits = limits
        self._bindings: weakref.WeakKeyDictionary[Any, _Bound] = weakref.WeakKeyDictionary()
        self._originals: list[tuple[type, str, Method]] = []
        self._start_spool()

    def _start_spool(self) -> None:
        self._spool = Spool(self._folder, self._limits)
        self._lock = threading.RLock()
        self._models = 0
        # None for a session that `--only` leaves out.
        self._known: weakref.WeakKeyDictionary[Any, _Known | None] = weakref.WeakKeyDictionary()

    def _after_fork(self) -> None:
        if self._originals:
            self._start_spool()

    def install(self, runtime: Any) -> None:
        """`runtime` is the module that defines the classes."""
        self._after(runtime.InferenceSession, "__init__", lambda session, *_, **__: self._know(session))
        self._wrap(runtime.Session, "run", self._run)
        self._wrap(runtime.Session, "run_with_ort_values", self._run_with_ort_values)
        self._wrap(runtime.Session, "run_async", self._run_async)
        self._wrap(runtime.Session, "run_with_iobinding", self._run_with_iobinding)
        self._wrap(runtime.Session, "run_with_ortvaluevector", self._run_with_vectors)
        self._after(runtime.IOBinding, "bind_cpu_input", self._bind_array)
        self._after(runtime.IOBinding, "bind_ortvalue_input", self._bind_value)
        self._after(runtime.IOBinding, "bind_input", self._bind_pointer)
        self._after(runtime.IOBinding, "bind_output", self._bind_output)
        self._after(runtime.IOBinding, "bind_ortvalue_output", self._bind_output)
        self._after(runtime.IOBinding, "clear_binding_inputs", lambda binding: self._bound(binding).inputs.clear())
        self._after(runtime.IOBinding, "clear_binding_outputs", lambda binding: self._bound(binding).outputs.clear())
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def uninstall(self) -> None:
        while self._originals:
            setattr(*self._originals.pop())
        self._spool.close()

    def _wrap(self, owner: type, name: str, around: Method) -> None:
        """`around` is given the original method first."""
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return (around(original, *args, **kwargs)) if self._spool.is_open else original(*args, **kwargs)

        self._originals.append((owner, name, original))
        setattr(owner, name, method)

    def _after(self, owner: type, name: str, note: Method) -> None:
        def around(original: Method, /, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            try:
                note(*args, **kwargs)
            except Exception as error:
                self._spool.stop(_text_of(error))
            return result

        self._wrap(owner, name, around)

    def _know(self, session: Any) -> _Known | None:
        with self._lock:
            if session not in self._known:
                is_wanted = not self._limits.only or component_of(session) in self._limits.only
                self._known[session] = self._declare(session) if is_wanted else None
            return self._known[session]

    def _declare(self, session: Any) -> _Known:
        self._models += 1
        declared = self._spool.declare(facts_of(session, f"{self._spool.stem}.{self._models}.model"))
        inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
        return _Known(
            declared, {port.name: port.type for port in inputs}, [port.name for port in session.get_outputs()]
        )

    def _begin(self, session: Any, wanted: Any, feed: Any) -> tuple[Call | None, list[str]]:
        """Gives the names of the outputs too."""
        try:
            known = self._known.get(session) or self._know(session)
            # What is no mapping is refused by ONNX Runtime, in its own words.
            if known is None or not hasattr(feed, "items"):
                return None, []
            names = list(map(str, wanted)) if wanted else known.output_names
            inputs = {str(name): readable(value, known.input_types.get(name, "")) for name, value in feed.items()}
            return self._spool.begin(known.session, site(), inputs, names), names
        except Exception as error:
            self._spool.stop(_text_of(error))
            return None, []

    def _call(self, call: Call | None, method: Method, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except BaseException as error:
            self._spool.end(call, dict, _text_of(error))
            raise

    def _end(self, call: Call | None, names: list[str], results: Callable[[], Any], are_fresh: bool = False) -> None:
        """The results are read inside the spool, which catches any failure."""

        self._spool.end(call, lambda: dict(zip(names, map(readable, results()))), are_fresh=are_fresh)

    def _run(self, original: Method, session: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        call, names = self._begin(session, output_names, input_feed)
        results = self._call(call, original, session, output_names, input_feed, run_options)
        self._end(call, names, lambda: results, are_fresh=True)
        return results

    def _run_with_ort_values(
        self, original: Method, session: Any, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> Any:
        return self._run(original, session, output_names, input_dict_ort_values, run_options)

    def _run_with_vectors(
        self,
        original: Method,
        session: Any,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> Any:
        call, names = self._begin(session, fetch_names, dict(zip(feed_names, feeds)))
        result = self._call(
            call, original, session, run_options, feed_names, feeds, fetch_names, fetches, fetch_devices
        )
        self._end(call, names, lambda: fetches)
        return result

    def _run_async(
        self,
        original: Method,
        session: Any,
        output_names: Any,
        input_feed: Any,
        callback: Method,
        user_data: Any,
        run_options: Any = None,
    ) -> Any:
        call, names = self._begin(session, output_names, input_feed)

        def done(results: Any, data: Any, error: str) -> Any:
            if error:
                self._spool.end(call, dict, error)
            else:
                self._end(call, names, lambda: results, are_fresh=True)
            return callback(results, data, error)

        return self._call(call, original, session, output_names, input_feed, done, user_data, run_options)

    def _run_with_iobinding(self, original: Method, session: Any, iobinding: Any, run_options: Any = None) -> Any:
        bound = self._bindings.get(iobinding)
        if bound is None:
            self._spool.stop("an IO binding was filled before the recording began")
            return original(session, iobinding, run_options)
        feed = {name: value.read() if isinstance(value, Pointer) else value for name, value in bound.inputs.items()}
        call, names = self._begin(session, bound.outputs, feed)
        result = self._call(call, original, session, iobinding, run_options)
        self._end(call, names, iobinding.get_outputs)
        return result

    def _bound(self, binding: Any) -> _Bound:
        return self._bindings.setdefault(binding, _Bound())

    def _bind_array(self, binding: Any, name: str, arr_on_cpu: Any) -> None:
        self._bound(binding).inputs[name] = arr_on_cpu

    def _bind_value(self, binding: Any, name: str, ortvalue: Any) -> None:
        self._bound(binding).inputs[name] = ortvalue

    def _bind_pointer(
        self, binding: Any, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        self._bound(binding).inputs[name] = Pointer(device_type, element_type, shape, buffer_ptr)

    def _bind_output(self, binding: Any, name: str, *_: Any, **__: Any) -> None:
        self._bound(binding).outputs[name] = None
