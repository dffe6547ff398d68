fn main() {
    // By the time its API can switch telemetry off, ONNX Runtime has stored a device id and started an uploader.
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") };
    lineage_tui::main()
}
