import * as React from 'react';

import type { CellActions } from '../common/actions';
import { LinkButton } from '../common/parts';
import { plural } from '../records/format';
import type { Frame } from '../records/wire';
import { framePlace } from '../records/wording';

/** Where a frame's code is. If that is a cell, this leads to the line. */
export function Place(props: { frame: Frame; actions: CellActions }): React.JSX.Element {
  const { frame, actions } = props;
  const { cell } = frame;
  if (!cell?.cell_id) {
    return <span title={frame.file}>{framePlace(frame)}</span>;
  }
  return (
    <LinkButton title="Go to this line" onClick={() => actions.reveal(cell, frame)}>
      {framePlace(frame)}
    </LinkButton>
  );
}

/** A traceback or a stack, with each stretch of Ray's own frames folded into one line. */
export function Frames(props: {
  frames: readonly Frame[];
  label: string;
  actions: CellActions;
}): React.JSX.Element {
  const { frames, label, actions } = props;
  const row = (frame: Frame, index: number) => (
    <div key={index} className="raylab-Frame">
      <span className="raylab-Quiet">
        <Place frame={frame} actions={actions} />, in {frame.function}
      </span>
      {frame.source && <code>{frame.source}</code>}
    </div>
  );
  return (
    <div className="raylab-Frames" role="group" aria-label={label}>
      {stretches(frames).map((stretch, index) => {
        const last = stretch.at(-1)!;
        return (
          <React.Fragment key={index}>
            {last.is_internal ? (
              <details className="raylab-Quiet">
                <summary>{plural(stretch.length, 'frame')} in Ray</summary>
                {stretch.map(row)}
              </details>
            ) : (
              stretch.map(row)
            )}
            {last.followed_by && <pre>{last.followed_by}</pre>}
          </React.Fragment>
        );
      })}
    </div>
  );
}

/** Splits frames wherever text follows one, or the code changes between Ray's and the user's. */
function stretches(frames: readonly Frame[]): Frame[][] {
  const result: Frame[][] = [];
  for (const frame of frames) {
    const previous = result.at(-1)?.at(-1);
    if (previous && !previous.followed_by && previous.is_internal === frame.is_internal) {
      result.at(-1)!.push(frame);
    } else {
      result.push([frame]);
    }
  }
  return result;
}
