import * as React from 'react';

import type { CellActions } from '../common/actions';
import { useLoadOnce } from '../common/hooks';
import { Loading } from '../common/Loading';
import { SmallButton } from '../common/parts';
import type { Run } from '../common/run';
import { framePlace } from '../records/wording';
import { mergeStacks, type FlameNode } from './flame';
import { Frames } from './Frames';

/** A line with less than this share of the samples would be too narrow to point at. */
const SMALLEST_SHARE = 0.005;

export function Stack({ run }: { run: Run }): React.ReactNode {
  const [{ isFlame, count }, setView] = React.useState({ isFlame: false, count: 0 });
  if (!run.stack) {
    return null;
  }
  const { id, name } = run.stack;
  const View = isFlame ? Flame : Threads;
  return (
    <>
      <div className="raylab-Tools">
        <span className="raylab-Clipped">{name}</span>
        <span role="group" aria-label="View">
          {[false, true].map(option => (
            <SmallButton
              key={String(option)}
              aria-pressed={option === isFlame}
              title={option ? 'Sample it for five seconds' : 'Read its stack now'}
              onClick={() => setView({ isFlame: option, count: count + 1 })}
            >
              {option ? 'Flame graph' : 'Stack now'}
            </SmallButton>
          ))}
        </span>
      </div>
      <View key={`${id}/${count}/${run.jumps}`} run={run} taskId={id} />
    </>
  );
}

function Threads({ run, taskId }: { run: Run; taskId: string }): React.JSX.Element {
  const { source, actions } = run;
  const load = React.useCallback(() => source.stack(taskId), [source, taskId]);
  return (
    <Loading of={useLoadOnce(load)}>
      {threads =>
        threads.map(({ name, frames }, index) => (
          <React.Fragment key={index}>
            {threads.length > 1 && <p className="raylab-Quiet">Thread {name}</p>}
            <Frames frames={frames} label={`Stack of thread ${name}`} actions={actions} />
          </React.Fragment>
        ))
      }
    </Loading>
  );
}

function Flame({ run, taskId }: { run: Run; taskId: string }): React.JSX.Element {
  const { source, actions } = run;
  const load = React.useCallback(() => source.profile(taskId), [source, taskId]);
  return (
    <Loading of={useLoadOnce(load)} text="Sampling for five seconds…">
      {samples => {
        const total = samples.reduce((sum, { count }) => sum + count, 0);
        if (!total) {
          return <p className="raylab-Quiet">None of your code was running in those seconds.</p>;
        }
        return (
          <>
            <div className="raylab-Flame" role="group" aria-label="Flame graph">
              <Calls nodes={mergeStacks(samples)} whole={total} total={total} actions={actions} />
            </div>
            <p className="raylab-Quiet">
              Each line is above those that it called. Its width is its share of the time.
            </p>
          </>
        );
      }}
    </Loading>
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
