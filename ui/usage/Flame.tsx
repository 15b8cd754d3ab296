import * as React from 'react';

import type { CellActions } from '../common/actions';
import type { Sample } from '../records/wire';
import { framePlace } from '../records/wording';
import { mergeStacks, type FlameNode } from './stacks';

/** A line with less than this share of the samples would be too narrow to point at. */
const SMALLEST_SHARE = 0.005;

export function Flame(props: {
  samples: readonly Sample[];
  actions: CellActions;
}): React.JSX.Element {
  const { samples, actions } = props;
  const total = samples.reduce((sum, { count }) => sum + count, 0);
  const inRay = Math.round(
    (100 * (samples.find(({ frames }) => !frames.length)?.count ?? 0)) / total
  );
  return (
    <>
      <div className="raylab-Flame" role="group" aria-label="Flame graph">
        <Calls nodes={mergeStacks(samples)} whole={total} total={total} actions={actions} />
      </div>
      <p className="raylab-Quiet">
        Each line is above those that it called. Its width is its share of the time.
        {inRay > 0 &&
          ` Ray itself took ${inRay} %, to load the code and to move arguments and results.`}
      </p>
    </>
  );
}

function Calls(props: {
  nodes: readonly FlameNode[];
  /** The samples of the caller, and of the whole graph. */
  whole: number;
  total: number;
  actions: CellActions;
}): React.JSX.Element {
  const { nodes, whole, total, actions } = props;
  return (
    <div className="raylab-Flame-calls">
      {nodes
        .filter(({ count }) => count / total >= SMALLEST_SHARE)
        .map(({ frame, count, children }, index) => {
          const { cell, source } = frame;
          const text = `${frame.function} · ${framePlace(frame)} · ${Math.round((100 * count) / total)} %`;
          return (
            <div key={index} style={{ width: `${(100 * count) / whole}%` }}>
              <button
                type="button"
                className={`raylab-Clipped ${cell ? 'raylab-mod-own' : ''}`}
                title={source ? `${text}\n${source}` : text}
                aria-disabled={!cell?.cell_id}
                onClick={() => cell?.cell_id && actions.reveal(cell, frame)}
              >
                {text}
              </button>
              <Calls nodes={children} whole={count} total={total} actions={actions} />
            </div>
          );
        })}
    </div>
  );
}
