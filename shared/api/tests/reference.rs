//! `doc/api/` is generated from the protos, a page for each package. This fails when the two have drifted apart.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};

/// Field numbers of `descriptor.proto`, by which a comment names its place.
const MESSAGE: i32 = 4;
const ENUM: i32 = 5;
const SERVICE: i32 = 6;
const MEMBER: i32 = 2;

#[derive(Default)]
struct Page {
    services: String,
    messages: BTreeMap<String, String>,
    enums: BTreeMap<String, String>,
}

fn comment(file: &FileDescriptorProto, place: &[i32]) -> String {
    let mut locations = file.source_code_info.iter().flat_map(|info| &info.location);
    let text = locations.find(|location| location.path == place).map(|location| location.leading_comments());
    let words: Vec<_> = text.unwrap_or_default().split_whitespace().collect();
    assert!(!words.is_empty(), "{} has no comment at {place:?}", file.name());
    words.join(" ").replace('|', "\\|")
}

fn link(name: &str) -> String {
    match name.split('.').collect::<Vec<_>>()[..] {
        ["", "belay", package, _, name] => format!("[{name}]({package}.md#{})", name.to_lowercase()),
        _ => format!("`{}`", name.trim_start_matches('.')),
    }
}

fn field_type(field: &FieldDescriptorProto, oneofs: &[prost_types::OneofDescriptorProto]) -> String {
    let name = match field.type_name() {
        "" => field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase(),
        name => link(name),
    };
    match field.oneof_index {
        _ if field.label() == Label::Repeated => format!("repeated {name}"),
        _ if field.proto3_optional() => format!("optional {name}"),
        Some(oneof) => format!("{name}, one of `{}`", oneofs[oneof as usize].name()),
        None => name,
    }
}

impl Page {
    fn add(&mut self, file: &FileDescriptorProto) -> std::fmt::Result {
        let heading = |name: &str, place: &[i32]| format!("\n### {name}\n\n{}\n", comment(file, place));
        for (index, service) in (0..).zip(&file.service) {
            write!(
                self.services,
                "{}\n| Call | Request, reply | |\n|---|---|---|\n",
                heading(service.name(), &[SERVICE, index])
            )?;
            for (member, call) in (0..).zip(&service.method) {
                let side = |streams, name| format!("{}{}", if streams { "stream of " } else { "" }, link(name));
                let (request, reply) = (
                    side(call.client_streaming(), call.input_type()),
                    side(call.server_streaming(), call.output_type()),
                );
                writeln!(
                    self.services,
                    "| `{}` | {request}, {reply} | {} |",
                    call.name(),
                    comment(file, &[SERVICE, index, MEMBER, member])
                )?;
            }
        }
        for (index, message) in (0..).zip(&file.message_type) {
            let mut text = heading(message.name(), &[MESSAGE, index]);
            if !message.field.is_empty() {
                text += "\n| Field | Type | |\n|---|---|---|\n";
            }
            for (member, field) in (0..).zip(&message.field) {
                let about = comment(file, &[MESSAGE, index, MEMBER, member]);
                writeln!(text, "| `{}` | {} | {about} |", field.name(), field_type(field, &message.oneof_decl))?;
            }
            self.messages.insert(message.name().into(), text);
        }
        for (index, values) in (0..).zip(&file.enum_type) {
            let mut text = heading(values.name(), &[ENUM, index]) + "\n| Value | |\n|---|---|\n";
            for (member, value) in (0..).zip(&values.value) {
                writeln!(text, "| `{}` | {} |", value.name(), comment(file, &[ENUM, index, MEMBER, member]))?;
            }
            self.enums.insert(values.name().into(), text);
        }
        Ok(())
    }

    fn render(self, package: &str) -> String {
        let mut page =
            format!("# belay.{package}.v1\n\nGenerated from `proto/belay/{package}/v1`. Change the comments there.\n");
        let sections = [
            ("Services", self.services),
            ("Messages", self.messages.into_values().collect()),
            ("Enums", self.enums.into_values().collect()),
        ];
        for (title, text) in sections.into_iter().filter(|(_, text)| !text.is_empty()) {
            page += &format!("\n## {title}\n{text}");
        }
        page
    }
}

#[test]
fn the_api_reference_says_what_the_protos_say() {
    let mut pages = BTreeMap::<_, Page>::new();
    let files = FileDescriptorSet::decode(belay_api::DESCRIPTORS).unwrap().file;
    for file in &files {
        if let ["belay", package, _] = file.package().split('.').collect::<Vec<_>>()[..] {
            pages.entry(package).or_default().add(file).unwrap();
        }
    }
    assert!(pages.contains_key("recovery"));
    for (package, page) in pages {
        let (path, page) =
            (Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../doc/api/{package}.md")), page.render(package));
        if std::env::var_os("UPDATE_API_REFERENCE").is_some() {
            std::fs::write(&path, &page).unwrap();
        }
        let is_current = std::fs::read_to_string(&path).is_ok_and(|written| written == page);
        assert!(
            is_current,
            "doc/api/{package}.md is out of date: run `UPDATE_API_REFERENCE=1 scripts/test --test reference`"
        );
    }
}
