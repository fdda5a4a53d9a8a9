//! Properties of staging and of the archive reader, on generated and on damaged input.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use super::Staging;
use crate::api::error::ApiError;
use crate::services::adapters::{CONFIG_FILE, WEIGHTS_FILES};
use crate::services::publishing::files::{MERGED_MODEL_FILES, readable_files};

type Files = BTreeMap<String, Vec<u8>>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Format {
    Zip,
    Zip64,
    Tar,
    TarGz,
}

fn formats() -> impl Strategy<Value = Format> {
    select(vec![Format::Zip, Format::Zip64, Format::Tar, Format::TarGz])
}

fn pack(format: Format, files: &Files) -> Vec<u8> {
    match format {
        Format::Zip | Format::Zip64 => {
            let options = SimpleFileOptions::default().large_file(format == Format::Zip64);
            let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
            for (path, bytes) in files {
                archive.start_file(path, options).unwrap();
                archive.write_all(bytes).unwrap();
            }
            archive.finish().unwrap().into_inner()
        }
        Format::Tar => {
            let mut archive = tar::Builder::new(Vec::new());
            for (path, bytes) in files {
                let mut header = tar::Header::new_gnu();
                header.set_size(bytes.len() as u64);
                archive.append_data(&mut header, path, &bytes[..]).unwrap();
            }
            archive.into_inner().unwrap()
        }
        Format::TarGz => gzip(&pack(Format::Tar, files)),
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// The files that `archive` stages. Whatever happens, only the client is blamed and nothing stays.
fn stage(archive: &[u8]) -> Result<Files, ApiError> {
    let home = TempDir::new().unwrap();

    let outcome = (|| {
        let mut staging = Staging::new(TempDir::new_in(&home)?);
        fs::write(staging.archive_slot("upload")?.path, archive)?;
        let staged = staging.finish()?;
        let read = |path: PathBuf| {
            let name = path.file_name().unwrap().to_str().unwrap().to_owned();
            (name, fs::read(path).unwrap())
        };
        Ok::<Files, ApiError>(files_under(&staged.folder).into_iter().map(read).collect())
    })();
    if let Err(refusal) = &outcome {
        let status = refusal.body()["error"]["code"].as_u64();
        assert!(matches!(status, Some(413 | 422)), "{refusal:?}");
    }
    assert!(files_under(home.path()).is_empty());
    outcome
}

fn adapters() -> impl Strategy<Value = Files> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..700);
    (select(WEIGHTS_FILES.to_vec()), bytes(), bytes()).prop_map(|(name, config, weights)| {
        Files::from([(CONFIG_FILE.into(), config), (name.into(), weights)])
    })
}

fn moved_to(folder: &str, files: &Files) -> Files {
    let place = |(name, bytes): (&String, &Vec<u8>)| (format!("{folder}{name}"), bytes.clone());
    files.iter().map(place).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar_header(name: &str, kind: tar::EntryType, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name).unwrap();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

/// A zip of empty weights, with these fields of its directory's entry overwritten.
fn zip_with(fields: &[(usize, &[u8])]) -> Vec<u8> {
    let files = Files::from([(WEIGHTS_FILES[0].into(), Vec::new())]);
    let mut zip = pack(Format::Zip, &files);
    let entry = zip.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
    for &(offset, bytes) in fields {
        zip[entry + offset..][..bytes.len()].copy_from_slice(bytes);
    }
    zip
}

#[test]
fn an_archive_that_cannot_be_used_gets_its_cause() {
    use tar::EntryType::{Regular, XHeader};

    let (flags, method, checksum, packed_size, size) = (8, 10, 16, 20, 24);
    let gibibyte = (1u32 << 30).to_le_bytes();
    let zeros = gzip(&[0; 1 << 20]);
    let bomb = |name| {
        [
            gzip(&tar_header(name, Regular, 1 << 30)),
            zeros.repeat(1 << 10),
        ]
        .concat()
    };
    let mut long_header = tar_header("x", XHeader, 1 << 19);
    long_header.resize(512 + (1 << 19), 0);
    long_header.extend(tar_header("x", Regular, 0));
    let mut dense = GzEncoder::new(Vec::new(), Compression::best());
    dense.write_all(&long_header).unwrap();

    let mut stored = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let as_it_is = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    stored.start_file("training_args.bin", as_it_is).unwrap();
    stored.write_all(&zip_with(&[])).unwrap();
    let nested = stored.finish().unwrap().into_inner();

    let too_dense = "20 times its own size";
    for (archive, cause) in [
        (bomb(WEIGHTS_FILES[0]), too_dense),
        (bomb("optimizer.pt"), too_dense),
        (dense.finish().unwrap().repeat(1000), too_dense),
        (zip_with(&[(size, &gibibyte)]), too_dense),
        (zip_with(&[(packed_size, &gibibyte)]), "it is damaged"),
        (zip_with(&[(checksum, &[1])]), "it is damaged"),
        (zip_with(&[(flags, &[1])]), "has a password"),
        (zip_with(&[(method, &[12])]), "another method than deflate"),
        (nested[..nested.len() - 30].to_vec(), "it is cut off"),
        (gzip(&[b'x'; 2000]), "holds no tar"),
        (Vec::new(), "of 0 bytes"),
    ] {
        let refusal = stage(&archive).unwrap_err().to_string();
        assert!(refusal.contains(cause), "expected {cause:?}: {refusal}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn the_outermost_adapter_is_found_among_clutter(
        format in formats(),
        (adapter, checkpoint) in (adapters(), adapters()),
        top in "([a-zé _-]{1,60}/){0,3}",
        clutter in prop::collection::vec("([a-z]{1,3}/)?(\\._)?[a-z]{1,8}\\.(pt|bin|md|zip)", 0..4),
    ) {
        let mut files = moved_to(&top, &adapter);
        files.extend(moved_to(&format!("{top}checkpoint-9/"), &checkpoint));
        files.extend(moved_to("__MACOSX/", &checkpoint));
        files.extend(clutter.iter().map(|path| (format!("{top}{path}"), b"clutter".to_vec())));
        prop_assert_eq!(stage(&pack(format, &files)).unwrap(), adapter);
    }

    #[test]
    fn a_damaged_archive_is_refused_or_gives_true_files(
        format in formats(),
        adapter in adapters(),
        overwrites in prop::collection::vec((any::<Index>(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..9usize), 0..4),
        cut in proptest::option::weighted(0.3, any::<Index>()),
    ) {
        let mut archive = pack(format, &adapter);
        for &(at, byte, length) in &overwrites {
            let start = at.index(archive.len());
            archive[start..].iter_mut().take(length).for_each(|old| *old = byte);
        }
        archive.truncate(cut.map_or(archive.len(), |cut| cut.index(archive.len())));
        // A plain tar has no checksum of its files' bytes.
        let is_checked = format != Format::Tar || overwrites.is_empty();
        if let Ok(staged) = stage(&archive) && is_checked {
            for (name, bytes) in staged {
                // Damage can turn a zip's entry into an empty one, which the engine then refuses.
                prop_assert!(bytes.is_empty() || adapter.get(&name) == Some(&bytes), "{name}");
            }
        }
    }

    #[test]
    fn an_archive_that_is_cut_off_anywhere_says_so(
        format in formats(),
        mut files in adapters(),
        cut in any::<Index>(),
    ) {
        files.insert("a/training_args.bin".into(), pack(Format::Zip, &files));
        let archive = pack(format, &files);
        // Before this, nothing tells the format. After that, a tar lacks only its padding.
        let (start, end) = match format {
            Format::Tar => (262, archive.len() - 512),
            _ => (2, archive.len()),
        };
        let refusal = stage(&archive[..start + cut.index(end - start)]).unwrap_err();
        prop_assert!(refusal.to_string().contains("it is cut off"), "{refusal}");
    }

    #[test]
    fn no_path_leads_out_of_the_scratch_folder(
        path in "([/\\\\]|\\.|\\.\\.|C:|a|\\x00|é|loraloom\\.json|model\\.safetensors){0,8}",
    ) {
        let home = TempDir::new().unwrap();
        let scratch = TempDir::new_in(&home).unwrap();
        let first_folder = scratch.path().join("0");
        let mut staging = Staging::new(scratch);
        if let Ok(Some(slot)) = staging.slot(&path) {
            fs::write(slot.path, "").unwrap();
        }
        for file in files_under(home.path()) {
            let mut ours = readable_files().chain(MERGED_MODEL_FILES);
            prop_assert!(ours.any(|name| file == first_folder.join(name)), "{file:?}");
        }
    }
}
