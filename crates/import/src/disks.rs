//! A VM's volumes become `image`, `rootDisk` and `disks`, where Berth would make the same volumes from those.

use berth_manifest::Node;

use crate::{notes::Notes, path::Moves};

pub(crate) const TEMPLATES: &str = "spec/dataVolumeTemplates";
pub(crate) const VOLUMES: &str = "spec/template/spec/volumes";
pub(crate) const DEVICES: &str = "spec/template/spec/domain/devices/disks";
const SIZE: &str = "resources/requests/storage";

/// A volume in Berth's terms.
struct Lifted {
    fields: Node,
    moves: Moves,
    /// The index of its DataVolume template.
    template: Option<usize>,
}

pub(crate) fn lift(vm: &mut Node, spec: &mut Node, notes: &mut Notes) -> Moves {
    let original = vm.clone();
    let volumes = original.items_at(VOLUMES);
    let mut devices = original.items_at(DEVICES).to_vec();
    let boot = boot_volume(&original);
    let mut moves = Moves::new();
    let mut gone_volumes = Vec::new();
    let mut gone_templates = Vec::new();

    let mut extras = Vec::new();
    // Berth attaches its disks last, so an entry can go only from the end if the guest is to see the same order.
    for position in (0..devices.len()).rev() {
        let name = devices[position].text_at("name").unwrap_or_default().to_owned();
        let index = index_of(volumes, "name", &name).filter(|index| Some(*index) != boot && is_disk_name(&name));
        let Some((index, mut lifted)) = index.and_then(|index| Some((index, extra(&original, index)?))) else {
            continue;
        };
        if position + 1 == devices.len() && is_default_device(&devices[position]) && !lifted.fields.has("hotplug") {
            devices.pop();
            let message = format!("becomes the disk {name}, whose name the guest now sees as its serial number");
            notes.warn(volumes[index].line, &format!("{VOLUMES}/{index}"), message);
        }
        lifted.fields.put("name", name.as_str().into());
        gone_volumes.push(index);
        gone_templates.extend(lifted.template);
        extras.insert(0, lifted);
    }
    for (position, lifted) in extras.iter().enumerate() {
        moves.extend(lifted.moves.iter().map(|(from, to)| (from.clone(), format!("disks/{position}/{to}"))));
    }
    spec.put_given("disks", Some(extras.into_iter().map(|lifted| lifted.fields).collect::<Vec<_>>().into()));

    if let Some((index, lifted)) = boot.and_then(|index| Some((index, root(&original, index)?))) {
        match index_of(&devices, "name", volumes[index].text_at("name").unwrap_or_default()) {
            Some(position) if is_default_device(&devices[position]) => drop(devices.remove(position)),
            Some(position) => devices[position].put("name", "root".into()),
            None => {}
        }
        lifted.fields.entries().for_each(|(key, value)| spec.put(key, value.clone()));
        moves.extend(lifted.moves);
        gone_volumes.push(index);
        gone_templates.extend(lifted.template);
    }

    for index in &gone_templates {
        let path = format!("{TEMPLATES}/{index}/spec/pvc");
        if let Some(claim) = original.at(&path) {
            notes.warn(
                claim.line,
                &path,
                "becomes CDI's storage API, which adds the filesystem's overhead to the size",
            );
        }
    }
    if !gone_volumes.is_empty() {
        let without = |path: &str, gone: &[usize]| {
            let items = original.items_at(path).iter().enumerate();
            items.filter(|(index, _)| !gone.contains(index)).map(|(_, item)| item.clone()).collect::<Vec<_>>()
        };
        let lists = [(VOLUMES, without(VOLUMES, &gone_volumes)), (TEMPLATES, without(TEMPLATES, &gone_templates))];
        for (path, items) in lists.into_iter().chain([(DEVICES, devices)]) {
            if !original.items_at(path).is_empty() {
                vm.take(path);
                vm.put_given(path, Some(items.into()));
            }
        }
    }
    moves
}

fn index_of(items: &[Node], path: &str, name: &str) -> Option<usize> {
    items.iter().position(|item| item.text_at(path) == Some(name))
}

/// Firmware follows `bootOrder`, and without one takes the first disk.
fn boot_volume(vm: &Node) -> Option<usize> {
    let order = |device: &&Node| device.text_at("bootOrder").and_then(|order| order.parse().ok()).unwrap_or(u32::MAX);
    let first = vm.items_at(DEVICES).iter().min_by_key(order).or(vm.items_at(VOLUMES).first())?;
    index_of(vm.items_at(VOLUMES), "name", first.text_at("name")?)
}

/// Whether nothing is set in `node` but at these paths.
fn has_only(node: &Node, paths: &[&str]) -> bool {
    let mut rest = node.clone();
    paths.iter().for_each(|path| drop(rest.take(path)));
    rest.is_empty()
}

fn is_default_device(device: &Node) -> bool {
    device.text_at("disk/bus") == Some("virtio") && has_only(device, &["name", "disk/bus"])
}

fn is_disk_name(name: &str) -> bool {
    let is_label = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    is_label && name.len() <= 36 && !["root", "cloudinit"].contains(&name)
}

fn root(vm: &Node, index: usize) -> Option<Lifted> {
    let volumes = vm.items_at(VOLUMES);
    // Admission takes either of these for a second image.
    let is_rival = |other: &Node| other.has("containerDisk") || other.text_at("name") == Some("root");
    if volumes.iter().enumerate().any(|(other, volume)| other != index && is_rival(volume)) {
        return None;
    }
    let volume = volumes.get(index)?;
    if let Some(image) = volume.at("containerDisk/image") {
        let moves = vec![(format!("{VOLUMES}/{index}/containerDisk/image"), "image".into())];
        let lifted = Lifted { fields: Node::of([("image", image.clone())]), moves, template: None };
        return has_only(volume, &["name", "containerDisk/image"]).then_some(lifted);
    }
    let (Lifted { mut fields, mut moves, template }, data_volume) = data_volume(vm, volume)?;
    moves.iter_mut().for_each(|(_, to)| *to = format!("rootDisk/{to}"));
    if let Some((clone, path)) = clone_of(data_volume) {
        fields.put("cloneFrom", clone);
        for field in ["name", "namespace"] {
            moves.push((
                format!("{TEMPLATES}/{}/spec/{path}/{field}", template?),
                format!("rootDisk/cloneFrom/{field}"),
            ));
        }
        return Some(Lifted { fields: Node::of([("rootDisk", fields)]), moves, template });
    }
    let (image, unchanged_from) = image_of(data_volume.at("source").filter(|_| fields.has("size"))?)?;
    let from = unchanged_from.zip(template).map(|(path, index)| format!("{TEMPLATES}/{index}/spec/source/{path}"));
    moves.extend(from.map(|from| (from, "image".into())));
    Some(Lifted { fields: Node::of([("image", image), ("rootDisk", fields)]), moves, template })
}

/// The `cloneFrom` for a DataVolume's spec, and where that spec names its source.
fn clone_of(data_volume: &Node) -> Option<(Node, &'static str)> {
    let (path, kind) = match (data_volume.at("sourceRef"), data_volume.at("source")) {
        (Some(reference), None) if reference.text_at("kind") == Some("DataSource") => ("sourceRef", "DataSource"),
        (None, Some(source)) if has_only(source, &["pvc"]) => ("source/pvc", "PersistentVolumeClaim"),
        _ => return None,
    };
    let source = data_volume.at(path).filter(|source| has_only(source, &["kind", "name", "namespace"]))?;
    let mut clone = Node::of([("kind", kind.into()), ("name", source.at("name")?.clone())]);
    clone.put_given("namespace", source.at("namespace").cloned());
    Some((clone, path))
}

/// The `image` from which Berth makes this source, and its path there if the text is the same.
fn image_of(source: &Node) -> Option<(Node, Option<&'static str>)> {
    let path = ["http/url", "registry/url"].into_iter().find(|path| source.has(path))?;
    let url = source.at(path)?;
    let text = url.text().filter(|text| !text.contains(char::is_whitespace))?;
    if !has_only(source, &[path, "registry/pullMethod"]) {
        return None;
    }
    // Berth has the host pull an image that has no scheme, and a Pod pull any other.
    if source.text_at("registry/pullMethod") == Some("node") {
        return Some((url.with_text(text.strip_prefix("docker://")?), None));
    }
    let is_web = text.starts_with("http://") || text.starts_with("https://");
    let is_alike = text.starts_with("${") || (text.contains("://") && is_web == (path == "http/url"));
    is_alike.then(|| (url.clone(), Some(path)))
}

fn extra(vm: &Node, index: usize) -> Option<Lifted> {
    let volume = vm.items_at(VOLUMES).get(index)?;
    let Some(claim) = volume.at("persistentVolumeClaim/claimName") else {
        let (lifted, data_volume) = data_volume(vm, volume)?;
        let is_blank = data_volume.has("source/blank") && has_only(data_volume, &["source/blank", "storage", "pvc"]);
        return (is_blank && lifted.fields.has("size")).then_some(lifted);
    };
    let is_own = index_of(vm.items_at(TEMPLATES), "metadata/name", claim.text()?).is_some();
    if is_own || !has_only(volume, &["name", "persistentVolumeClaim/claimName", "persistentVolumeClaim/hotpluggable"]) {
        return None;
    }
    let mut fields = Node::of([("claimName", claim.clone())]);
    fields.put_given("hotplug", volume.at("persistentVolumeClaim/hotpluggable").cloned());
    let moves = vec![(format!("{VOLUMES}/{index}/persistentVolumeClaim/claimName"), "claimName".into())];
    Some(Lifted { fields, moves, template: None })
}

/// The size and storage of a volume that the VM's own template makes, and that template's spec.
fn data_volume<'a>(vm: &'a Node, volume: &Node) -> Option<(Lifted, &'a Node)> {
    let name = volume.text_at("dataVolume/name").filter(|_| has_only(volume, &["name", "dataVolume/name"]))?;
    let index = index_of(vm.items_at(TEMPLATES), "metadata/name", name)?;
    let template = vm.items_at(TEMPLATES).get(index)?;
    let api = ["spec/storage", "spec/pvc"].into_iter().find(|api| template.has(api))?;
    let storage = template.at(api)?;
    let fields = [(SIZE, "size"), ("storageClassName", ""), ("accessModes", ""), ("volumeMode", "")];
    let is_expressible =
        has_only(template, &["apiVersion", "kind", "status", "metadata/name", "spec/source", "spec/sourceRef", api])
            && has_only(storage, &fields.map(|(from, _)| from))
            && !storage.at("storageClassName").is_some_and(Node::is_empty)
            && !storage.mentions("ReadOnlyMany");
    let mut lifted = Lifted { fields: Node::default(), moves: Moves::new(), template: Some(index) };
    if api == "spec/pvc" {
        // A claim's default. Without it the storage profile would choose.
        lifted.fields.put("volumeMode", "Filesystem".into());
    }
    for (from, renamed) in fields {
        let to = if renamed.is_empty() { from } else { renamed };
        lifted.fields.put_given(to, storage.at(from).cloned());
        lifted.moves.push((format!("{TEMPLATES}/{index}/{api}/{from}"), to.into()));
    }
    is_expressible.then_some((lifted, template.at("spec")?))
}
