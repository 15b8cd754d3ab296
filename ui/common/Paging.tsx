import * as React from 'react';

import { STATES, total, type TaskState } from '../records/facts';
import { number } from '../records/format';
import type { Counts } from '../records/wire';
import { SmallButton } from './parts';

export const PAGE_SIZE = 10;

export function lastPageOf(rowCount: number): number {
  return Math.max(0, Math.ceil(rowCount / PAGE_SIZE) - 1);
}

interface Props {
  counts: Counts;
  state: TaskState | undefined;
  /** How many rows match the filter. */
  matching: number;
  page: number;
  onChange: (state: TaskState | undefined, page: number) => void;
}

/** The buttons above a table, which filter its rows by state and turn its pages. */
export function Paging({ counts, state, matching, page, onChange }: Props): React.JSX.Element {
  const lastPage = lastPageOf(matching);
  const offset = page * PAGE_SIZE;
  const pageButtons = [
    ['First page', '«', 0],
    ['Previous page', '‹', Math.max(0, page - 1)],
    ['Next page', '›', Math.min(lastPage, page + 1)],
    ['Last page', '»', lastPage]
  ] as const;
  return (
    <div className="raylab-Tools">
      <span role="group" aria-label="Filter by state">
        {[undefined, ...STATES.filter(s => counts[s] || s === state)].map(option => (
          <SmallButton
            key={option ?? 'all'}
            aria-pressed={option === state}
            onClick={() => onChange(option, 0)}
          >
            {option ?? 'all'} {number(option ? counts[option] : total(counts))}
          </SmallButton>
        ))}
      </span>
      {lastPage > 0 && (
        <span role="group" aria-label="Pages">
          {number(offset + 1)}–{number(Math.min(matching, offset + PAGE_SIZE))} of{' '}
          {number(matching)}
          {pageButtons.map(([label, symbol, targetPage]) => (
            <SmallButton
              key={label}
              aria-label={label}
              disabled={targetPage === page}
              onClick={() => onChange(state, targetPage)}
            >
              {symbol}
            </SmallButton>
          ))}
        </span>
      )}
    </div>
  );
}
