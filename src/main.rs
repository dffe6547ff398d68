fn main() {
    lineage_tui::main()
}
