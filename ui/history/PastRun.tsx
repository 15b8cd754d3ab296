import * as React from 'react';

import type { CellActions } from '../common/actions';
import { Phrases, Toggle } from '../common/parts';
import { useRun } from '../common/run';
import { Details } from '../details/Details';
import { MissedOutput } from '../details/Output';
import { countStates, isWorking } from '../records/facts';
import type { Cell, SavedRun } from '../records/wire';
import { AdviceLines, ErrorsLink, RunBody } from '../strip/RunBody';
import { savedLine, savedTitle } from './wording';

interface Props {
  saved: SavedRun;
  /** The run's present record, if it goes on under this server. */
  live?: Cell;
  actions: CellActions;
  clock: () => number;
  startsOpen?: boolean;
  lacksOutput?: boolean;
}

/** A run from the history: one dated line, which opens to the tabs that it had. */
export function PastRun(props: Props): React.JSX.Element {
  const { live, actions, clock, startsOpen = false } = props;
  const saved = live ? withPresent(props.saved, live, clock()) : props.saved;
  const [isOpen, setIsOpen] = React.useState(startsOpen);
  const run = useRun({
    cell: saved,
    actions,
    clock,
    isStale: false,
    isSaved: !live,
    lacksOutput: props.lacksOutput,
    isOpen,
    setIsOpen
  });
  const title = savedTitle(saved);
  return (
    <div
      className={`raylab-Strip raylab-mod-quiet ${run.isOpen ? 'raylab-mod-open' : ''}`}
      role="group"
      aria-label="Past Ray run"
    >
      <div className="raylab-Strip-head">
        <Toggle
          isOpen={run.isOpen}
          aria-label={`Details of the past run of ${title}`}
          title={title}
          disabled={!run.canOpen}
          onClick={run.toggle}
        >
          {title}
        </Toggle>
        <span className="raylab-Strip-summary">
          <Phrases text={savedLine(saved, run.now)} /> <ErrorsLink run={run} />
        </span>
      </div>
      {run.lacksOutput && (
        <div className="raylab-Strip-body">
          <MissedOutput run={run} />
        </div>
      )}
      {run.isOpen && (
        <div className="raylab-Strip-body">
          {saved.lost && <p>{saved.lost} This work ended with it.</p>}
          <RunBody run={run} isBrief />
          <AdviceLines cell={saved} />
          <Details run={run} />
          {saved.source && (
            <details className="raylab-Source">
              <summary>The cell&apos;s code at the time</summary>
              <pre className="raylab-Pre" tabIndex={0}>
                {saved.source}
              </pre>
            </details>
          )}
        </div>
      )}
    </div>
  );
}

/** A cell's record also covers its earlier runs, each of which is saved by itself. */
function withPresent(saved: SavedRun, live: Cell, now: number): SavedRun {
  const alone = { earlier_runs: [], earlier: countStates([]), cancellable: isWorking(live) };
  return { ...saved, ...live, ...alone, saved_at: now };
}
