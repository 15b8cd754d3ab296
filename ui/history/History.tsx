import * as React from 'react';

import type { CellActions, HistoryActions } from '../common/actions';
import { useLoadOnce } from '../common/hooks';
import { Loading } from '../common/Loading';
import { LinkButton, ProblemView, SmallButton, useLimit } from '../common/parts';
import { numberRanges } from '../records/facts';
import { rangeInWords } from '../records/format';
import type { HistoryPage, SavedRun } from '../records/wire';
import { fileName } from '../records/wording';
import { dateInWords, savedDuration, savedOutcome, savedState, savedTitle } from './wording';

const PAGE_SIZE = 100;
const MAX_LIMIT = 1000;
const MAX_RUNS = 5;
const MAX_METRICS = 3;

export interface HistoryProps {
  /** The current notebook's path. */
  path: string | null;
  /** Changes whenever the history does. */
  version: number;
  load: (query: { path?: string; limit: number }) => Promise<HistoryPage>;
  open: (run: SavedRun) => void;
  compare: (runs: [SavedRun, SavedRun]) => void;
  clock: () => number;
  actions: CellActions & HistoryActions;
}

/** Lists past runs by cell, so that those of one cell can be compared. */
export function History(props: HistoryProps): React.JSX.Element {
  const { version, load } = props;
  const [showsAll, setShowsAll] = React.useState(false);
  const [limit, setLimit] = React.useState(PAGE_SIZE);
  const [picked, setPicked] = React.useState<string[]>([]);
  const togglePick = (id: string) =>
    setPicked(
      picked.includes(id) ? picked.filter(other => other !== id) : [...picked, id].slice(-2)
    );
  const path = showsAll ? null : props.path;
  const loadPage = React.useCallback(
    async () => ({ ...(await load({ path: path ?? undefined, limit })), path, version }),
    [load, path, limit, version]
  );
  return (
    <>
      {props.path && (
        <div className="raylab-Tools">
          <span role="group" aria-label="Runs of">
            {[false, true].map(option => (
              <SmallButton
                key={String(option)}
                aria-pressed={option === showsAll}
                onClick={() => setShowsAll(option)}
              >
                {option ? 'All' : 'This notebook'}
              </SmallButton>
            ))}
          </span>
        </div>
      )}
      <Loading of={useLoadOnce(loadPage)}>
        {page => (
          <>
            {page.problem?.code === 'not_allowed' ? (
              <p className="raylab-Quiet">{page.problem.message}</p>
            ) : (
              page.problem && <ProblemView problem={page.problem} />
            )}
            {!page.runs.length && !page.problem && (
              <p className="raylab-Quiet">None yet. Each cell that uses Ray is saved here.</p>
            )}
            {byCell(page.runs).map(([key, runs]) => (
              <CellRuns
                key={key}
                {...props}
                {...{ runs, picked, togglePick }}
                namesFile={!page.path}
              />
            ))}
            {page.runs.length > 0 && (
              <div className="raylab-Tools raylab-History-end">
                {page.runs.length > 1 && (
                  <CompareButton
                    runs={page.runs.filter(({ id }) => picked.includes(id))}
                    onClick={props.compare}
                  />
                )}
                <SmallButton onClick={() => props.actions.deleteHistory()}>Delete all…</SmallButton>
                {page.has_more && limit < MAX_LIMIT && (
                  <LinkButton onClick={() => setLimit(limit + PAGE_SIZE)}>
                    Show older runs
                  </LinkButton>
                )}
              </div>
            )}
          </>
        )}
      </Loading>
    </>
  );
}

/** `runs` are those that are ticked, the newest first. */
function CompareButton(props: {
  runs: SavedRun[];
  onClick: HistoryProps['compare'];
}): React.JSX.Element {
  const [later, earlier] = props.runs;
  return (
    <SmallButton
      disabled={!earlier}
      title="Tick two runs to see them side by side"
      onClick={() => earlier && later && props.onClick([earlier, later])}
    >
      Compare
    </SmallButton>
  );
}

function CellRuns(
  props: HistoryProps & {
    runs: SavedRun[];
    namesFile: boolean;
    picked: string[];
    togglePick: (id: string) => void;
  }
): React.JSX.Element {
  const { runs, actions } = props;
  const [shown, more] = useLimit(runs, MAX_RUNS);
  const latest = runs[0]!;
  const title = savedTitle(latest);
  const names = shown.flatMap(run => numberRanges(run).map(({ name }) => name));
  const metrics = [...new Set(names)].slice(0, MAX_METRICS);
  return (
    <section className="raylab-History" aria-label={`Runs of ${title}`}>
      <p className="raylab-Row">
        {latest.path.endsWith('.ipynb') && !latest.path.startsWith('/') ? (
          <LinkButton
            className="raylab-Clipped"
            title="Go to the cell"
            onClick={() => actions.reveal(latest)}
          >
            {title}
          </LinkButton>
        ) : (
          <span className="raylab-Clipped">{title}</span>
        )}
        {props.namesFile && (
          <span className="raylab-Clipped raylab-Quiet" title={latest.path}>
            {fileName(latest.path)}
          </span>
        )}
      </p>
      <table className="raylab-Table">
        <thead>
          <tr>
            {['Run', 'Took', ...metrics].map((heading, index) => (
              <th key={index} scope="col">
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map(run => (
            <tr key={run.id}>
              <td>
                <input
                  type="checkbox"
                  aria-label={`Compare the run of ${dateInWords(run.started_at, props.clock())}`}
                  checked={props.picked.includes(run.id)}
                  onChange={() => props.togglePick(run.id)}
                />
                <LinkButton title="Open this run" onClick={() => props.open(run)}>
                  {dateInWords(run.started_at, props.clock())}
                </LinkButton>
                <div
                  className={run.state === 'failed' ? 'raylab-Failed' : 'raylab-Quiet'}
                  title={savedOutcome(run)}
                >
                  {savedState(run)}
                </div>
              </td>
              <td>{savedDuration(run)}</td>
              {metrics.map(name => {
                const range = numberRanges(run).find(one => one.name === name);
                return <td key={name}>{range && rangeInWords(range)}</td>;
              })}
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </section>
  );
}

/** Groups runs by their cell, in the order of each cell's latest run. */
function byCell(runs: readonly SavedRun[]): [string, SavedRun[]][] {
  const groups = new Map<string, SavedRun[]>();
  for (const run of runs) {
    const key = JSON.stringify([run.path, run.cell_id || savedTitle(run)]);
    groups.set(key, [...(groups.get(key) ?? []), run]);
  }
  return [...groups];
}
