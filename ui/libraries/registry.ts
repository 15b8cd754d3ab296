import type { Workload } from '../records/wire';
import { data } from './data';
import { serve } from './serve';
import { train } from './train';
import { tune } from './tune';
import type { LibraryView } from './view';

export const VIEWS: Record<Workload['kind'], LibraryView> = { data, train, tune, serve };

export function workloadInWords(workload: Workload): string {
  return VIEWS[workload.kind].inWords(workload);
}
