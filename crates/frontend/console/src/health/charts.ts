// Commits, latency, lag, memory and disk over time.

import { h, patch } from "../ui/dom";
import { bytes, duration, short, timeOfDay } from "../ui/format";
import { LineChart, type Point } from "../ui/line_chart";
import { errorBox, note, section } from "../ui/parts";
import type { Recorder, Sample } from "./recorder";

type Figure = Exclude<keyof Sample, "acceptsWrites">;

const CHARTS: [title: string, label: (value: number) => string, series: [string, Figure][]][] = [
  [
    "Commits a second",
    short,
    [
      ["Commits", "commitRate"],
      ["Conflicts", "conflictRate"],
    ],
  ],
  [
    "Commit latency",
    duration,
    [
      ["Mean", "meanLatency"],
      ["99% within", "slowLatency"],
    ],
  ],
  [
    "Greatest lag",
    duration,
    [
      ["Views", "viewLag"],
      ["Sources", "sourceLag"],
    ],
  ],
  [
    "Memory",
    bytes,
    [
      ["Server", "memory"],
      ["State of views", "viewMemory"],
    ],
  ],
  ["Disk used", bytes, [["Data folder", "diskUsed"]]],
  ["Disk free", bytes, [["File system", "diskFree"]]],
];

const SHORTEST_SPAN_MS = 60_000;
/** No line joins samples that are further apart, as when the server was away. */
const GAP_MS = 25_000;

function pointsOf(samples: Sample[], figure: Figure): Point[] {
  return samples.flatMap((sample, index): Point[] => {
    const point: Point = [sample.at, sample[figure]];
    return sample.at - (samples[index - 1]?.at ?? sample.at) > GAP_MS
      ? [[sample.at, NaN], point]
      : [point];
  });
}

export function healthCharts(recorder: Recorder): HTMLElement {
  const charts = CHARTS.map(([title, y, series]) => ({ title, y, series, chart: new LineChart() }));
  const alarm = h("div", { class: "remarks" });
  recorder.onChange = () => {
    const { samples, failure } = recorder;
    const end = samples.at(-1)?.at ?? Date.now();
    const start = Math.min(samples[0]?.at ?? end, end - SHORTEST_SPAN_MS);
    for (const { y, series, chart } of charts) {
      chart.update(
        series.map(([name, figure]) => ({ name, points: pointsOf(samples, figure) })),
        [start, end],
        { x: timeOfDay, y },
      );
    }
    const isRefusing = samples.at(-1)?.acceptsWrites === false;
    patch(
      alarm,
      isRefusing &&
        errorBox(
          "Storage is full or has failed, so writes may be refused. The server's log has the cause.",
        ),
      failure !== undefined && errorBox(failure),
    );
  };
  recorder.onChange();
  const cards = h(
    "div",
    { class: "cards" },
    ...charts.map(({ title, chart }) => section(title, chart.element)),
  );
  return h(
    "div",
    {},
    alarm,
    cards,
    note("The charts begin when the console is opened, and go back up to 30 minutes."),
  );
}
