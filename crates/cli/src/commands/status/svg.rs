//! The picture as a self-contained SVG image.

use berth_manifest::printable;

use crate::{
    commands::{
        gauges::Room,
        picture::{Host, Picture},
    },
    terminal::wrap,
};

const WIDTH: usize = 920;
const MARGIN: usize = 28;
const ROW: usize = 26;
const BAR_X: usize = 230;
const BAR_WIDTH: usize = 160;
const MARKS_X: usize = 530;
const COLOURS: [&str; 8] = ["#0969da", "#8250df", "#1a7f37", "#bc4c00", "#bf3989", "#1b7c83", "#7d4e00", "#57606a"];
const STYLE: &str = "text{font:13px ui-monospace,Menlo,Consolas,monospace;fill:#1f2328}\
    .bold{font-weight:700}.dim{fill:#59636e}.bad{fill:#cf222e}.key{font-size:11px;font-weight:700;text-anchor:middle}";

/// Elements so far, and the baseline of the row being drawn.
struct Canvas {
    elements: String,
    y: usize,
}

/// An overview has no hosts, and only the pools that are in trouble.
pub(super) fn draw(headline: &str, picture: &Picture, is_overview: bool) -> String {
    let mut canvas = Canvas { elements: String::new(), y: 34 };
    canvas.text(MARGIN, "bold", headline);
    for zone in &picture.zones {
        let top = canvas.y + 18;
        let behind = canvas.elements.len();
        canvas.y += ROW + 16;
        canvas.clipped(MARGIN, "bold", &picture.title(zone), 24);
        canvas.gauge(&zone.room());
        canvas.text(MARKS_X, "dim", &zone.caption());
        zone.hosts.iter().filter(|_| !is_overview).for_each(|host| canvas.host(picture, host));
        canvas.y += 8;
        let width = WIDTH - 32;
        let height = canvas.y + 6 - top;
        let card = format!(
            r##"<rect x="16" y="{top}" width="{width}" height="{height}" rx="8" fill="#f6f8fa" stroke="#d1d9e0"/>"##
        );
        canvas.elements.insert_str(behind, &(card + "\n"));
    }
    canvas.legend(picture, is_overview);
    let height = canvas.y + 20;
    let elements = canvas.elements;
    let title = escape(headline);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" role=\"img\">\n\
         <title>{title}</title>\n<style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{elements}</svg>\n"
    )
}

impl Canvas {
    fn add(&mut self, element: &str) {
        self.elements.extend([element, "\n"]);
    }

    fn text(&mut self, x: usize, class: &str, text: &str) {
        self.clipped(x, class, text, usize::MAX);
    }

    /// Text that is too long loses its middle, since names differ at either end, and gains a tooltip.
    fn clipped(&mut self, x: usize, class: &str, text: &str, room: usize) {
        let characters: Vec<_> = text.chars().collect();
        let content = if characters.len() <= room {
            escape(text)
        } else {
            let [start, end] =
                [&characters[..room / 2], &characters[characters.len() + 1 - room / 2..]].map(String::from_iter);
            format!("<title>{}</title>{}…{}", escape(text), escape(&start), escape(&end))
        };
        self.add(&format!(r#"<text x="{x}" y="{}" class="{class}">{content}</text>"#, self.y));
    }

    fn gauge(&mut self, room: &Room) {
        let Some(gauge) = room.scarcest() else { return };
        let caption = gauge.caption();
        let (used, planned) = gauge.split(BAR_WIDTH);
        let y = self.y - 10;
        for (width, fill) in [(BAR_WIDTH, "#dfe4ea"), (planned, "#9ec5f5"), (used, "#0550ae")] {
            if width > 0 {
                self.add(&format!(r#"<rect x="{BAR_X}" y="{y}" width="{width}" height="11" rx="3" fill="{fill}"/>"#));
            }
        }
        self.text(BAR_X + BAR_WIDTH + 10, "dim", caption.trim_start());
    }

    /// Returns where the next mark goes.
    fn mark(&mut self, x: usize, pool: usize, key: &str, running: bool) -> usize {
        let colour = COLOURS[pool % COLOURS.len()];
        let width = 11 + 7 * key.len();
        let y = self.y;
        let (fill, ink, dashes) = if running { (colour, "#fff", "none") } else { ("#fff", colour, "3 2") };
        let top = y - 13;
        let middle = x + width / 2;
        self.add(&format!(
            r#"<rect x="{x}" y="{top}" width="{width}" height="18" rx="4" fill="{fill}" stroke="{colour}" stroke-dasharray="{dashes}"/><text x="{middle}" y="{y}" class="key" style="fill:{ink}">{key}</text>"#
        ));
        x + width + 4
    }

    fn host(&mut self, picture: &Picture, host: &Host) {
        self.y += ROW;
        self.clipped(MARGIN + 12, "", host.label(), 22);
        self.gauge(&host.room);
        let mut x = MARKS_X;
        if let Some(trouble) = host.trouble() {
            self.text(x, "bad", trouble);
            x += 80;
        }
        for mark in &host.machines {
            if x + 2 * MARGIN > WIDTH {
                (x, self.y) = (MARKS_X, self.y + ROW);
            }
            x = self.mark(x, mark.pool, &picture.pools[mark.pool].key, mark.running);
        }
    }

    fn legend(&mut self, picture: &Picture, is_overview: bool) {
        self.y += 12;
        for (index, pool) in
            picture.pools.iter().enumerate().filter(|(_, pool)| !is_overview || !pool.summary.is_placed())
        {
            let summary = &pool.summary;
            self.y += ROW;
            self.mark(MARGIN, index, &pool.key, true);
            self.clipped(MARGIN + 36, "bold", summary.name, 20);
            self.clipped(BAR_X, "dim", &summary.cluster_key(), 20);
            self.text(BAR_X + BAR_WIDTH + 10, "", &format!("{}/{} running", pool.running, summary.replicas));
            self.clipped(MARKS_X, "", &summary.zones_in_brief(), 24);
            self.text(MARKS_X + 200, if summary.is_placed() { "dim" } else { "bad" }, &summary.reason.to_string());
            for line in summary.remarks().flat_map(|(_, remark)| wrap(&remark, 104)) {
                self.y += 18;
                self.text(MARGIN + 36, "bad", &line);
            }
        }
        self.y += ROW + 6;
        self.text(
            MARGIN,
            "dim",
            "Machines: solid is running, dashed is not seen running. Scarcest resource: dark is in use, light is planned.",
        );
    }
}

/// For an element's content. Users' text never goes into an attribute.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
