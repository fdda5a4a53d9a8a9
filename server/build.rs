fn main() {
    // The binary embeds the console, and cargo would not notice a new file.
    println!("cargo::rerun-if-changed=console/app");
}
