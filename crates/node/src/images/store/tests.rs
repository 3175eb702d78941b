use tempfile::{TempDir, tempdir};

use super::*;

fn open(dir: &TempDir) -> Store {
    Store::open(dir.path().join("images")).unwrap()
}

fn name(digit: &str) -> ImageName {
    ImageName::parse(&format!("localhost/game:{digit}")).unwrap()
}

/// Stores an image whose tag and id are made of this digit, and gives its root folder.
fn pull(store: &Store, digit: &str, namespace: Option<&str>) -> PathBuf {
    let id = format!("sha256:{}", digit.repeat(64));
    store.insert(Image { id: id.clone(), ..Image::default() }, &store.create_scratch().unwrap()).unwrap();
    store.record(&name(digit), None, namespace, &id, Instant::now());
    store.folder(&id).join(ROOTFS)
}

fn find(store: &Store, digit: &str, namespace: &str, checked_since: Option<Instant>) -> Option<PathBuf> {
    store.find(&Lookup { name: &name(digit), version: None, namespace, checked_since }).map(|image| image.rootfs)
}

fn age(rootfs: &Path, age: Duration) {
    File::open(rootfs.with_file_name(RECORD)).unwrap().set_modified(SystemTime::now() - age).unwrap();
}

#[test]
fn a_private_image_is_only_for_the_namespaces_that_pulled_it_even_after_a_restart() {
    let dir = tempdir().unwrap();
    let store = open(&dir);
    let (public, private) = (pull(&store, "1", None), pull(&store, "2", Some("ours")));
    for store in [store, open(&dir)] {
        assert_eq!(find(&store, "1", "theirs", None).as_ref(), Some(&public));
        assert_eq!(find(&store, "2", "ours", None).as_ref(), Some(&private));
        assert_eq!(find(&store, "2", "theirs", None), None);
    }
}

#[test]
fn a_check_serves_only_those_who_asked_before_it() {
    let dir = tempdir().unwrap();
    let (store, before) = (open(&dir), Instant::now());
    let rootfs = pull(&store, "1", None);
    assert_eq!(find(&store, "1", "", Some(before)), Some(rootfs));
    assert_eq!(find(&store, "1", "", Some(Instant::now() + Duration::from_millis(1))), None);
    assert_eq!(find(&open(&dir), "1", "", Some(before)), None);
}

#[test]
fn a_pull_mends_a_lost_record_or_folder_and_leaves_the_files_that_containers_use() {
    let dir = tempdir().unwrap();
    let rootfs = pull(&open(&dir), "1", None);
    fs::write(rootfs.join("game"), "").unwrap();
    fs::write(rootfs.with_file_name(RECORD), "").unwrap();
    let store = open(&dir);
    assert_eq!(find(&store, "1", "", None), None);
    pull(&store, "1", None);
    assert!(find(&store, "1", "", None).unwrap().join("game").exists());

    fs::remove_dir_all(&store.dir).unwrap();
    assert_eq!(find(&store, "1", "", None), None);
    pull(&store, "1", None);
    assert_eq!(find(&store, "1", "", None), Some(rootfs));
}

#[test]
fn only_images_that_have_long_been_unused_expire() {
    let dir = tempdir().unwrap();
    let roots = ["1", "2", "3", "4"].map(|digit| pull(&open(&dir), digit, None));
    let [_expired, running, _just_found, recent] = &roots;
    roots.iter().for_each(|rootfs| age(rootfs, KEEP_UNUSED * 2));
    age(recent, KEEP_UNUSED / 2);

    let (store, listed_at) = (open(&dir), Instant::now());
    find(&store, "3", "", None).unwrap();
    store.mark_used(std::slice::from_ref(running), listed_at);
    while store.take_oldest(KEEP_UNUSED, listed_at).unwrap().is_some() {}
    assert_eq!(roots.each_ref().map(|rootfs| rootfs.exists()), [false, true, true, true]);
    // The uses were saved.
    assert_eq!(open(&dir).take_oldest(KEEP_UNUSED, listed_at).unwrap(), None);
}

#[tokio::test]
async fn for_room_all_go_but_those_in_use() {
    let dir = tempdir().unwrap();
    let store = open(&dir);
    let roots = ["1", "2"].map(|digit| pull(&store, digit, None));
    let userns = UserNamespace::default();

    store.sweep(&[], Instant::now(), true, &userns).await;
    assert_eq!(roots.each_ref().map(|rootfs| rootfs.exists()), [true, true]);
    store.sweep(&roots[..1], Instant::now() + HANDOVER, true, &userns).await;
    assert_eq!(roots.each_ref().map(|rootfs| rootfs.exists()), [true, false]);
    assert_eq!(store.scratch_folders().unwrap(), [] as [PathBuf; 0]);
}
